/* Settles whether any input of a box is unsafe. docs/certify.md has the
 * methods. */
#ifndef RF_CERTIFY_VERIFY_H
#define RF_CERTIFY_VERIFY_H

#include "certify/circuit.h"
#include "certify/witness.h"
#include "formats/property.h"

typedef enum { RF_IBP, RF_CROWN_IBP, RF_CROWN, RF_ALPHA, RF_BAB } rf_proof;
typedef enum { RF_IN_FLOAT32, RF_IN_REALS } rf_arithmetic;
typedef enum { RF_UNKNOWN, RF_UNSAT, RF_SAT } rf_answer;

/* Each ends with NULL. */
extern const char *const rf_proof_names[], *const rf_arithmetic_names[],
                                               *const rf_answer_names[];

typedef struct {
    rf_proof proof;
    rf_arithmetic arithmetic;
    bool plain;          /* CROWN's bounds are not intersected with intervals */
    size_t attack_steps; /* of each gradient search */
    uint64_t timeout_ms; /* 0 for none */
    uint64_t seed;
} rf_verify_options;

typedef struct {
    rf_answer answer;
    bool unsafe_at_start; /* the input that was given is itself the
                             counterexample */

    /* Before any branching, the least of the clauses' lower bounds, which
     * proves the box if it is positive; NaN if the search found an input first.
     */
    double margin;
    uint64_t domains; /* that branch and bound has bounded */
} rf_ruling;

typedef struct rf_verifier rf_verifier;

/* It borrows the circuit and the witness. With `alone` it works on the caller's
 * thread, and needs a circuit of RF_SPLIT_ROWS; otherwise on the circuit's
 * team, all of whose ranks make each call. */
rf_status rf_verifier_create(rf_verifier **out, rf_circuit *circuit,
                             rf_witness *witness,
                             const rf_verify_options *options, bool alone,
                             rf_error *err);
void rf_verifier_destroy(rf_verifier *verifier);

/* On the clock of core/clock.h, for work that began then. */
double rf_verify_deadline(const rf_verify_options *options, double started_s);

/* Inputs are (height, width, channels). `input` comes in as the one to search
 * from, and under RF_SAT goes out as the counterexample. `key` picks the random
 * stream. */
rf_status rf_verify(rf_ruling *out, float *input, rf_verifier *verifier,
                    const rf_hazard *hazard, uint64_t key, double deadline_s,
                    rf_error *err);

/* The bounds of the outputs over a box, by the method but with no branching. */
rf_status rf_verifier_bound(double *lower, double *upper, rf_verifier *verifier,
                            const rf_hazard *box, rf_error *err);

#endif
