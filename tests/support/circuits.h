/* Circuits and questions for the tests of certify/. */
#ifndef RF_TESTS_SUPPORT_CIRCUITS_H
#define RF_TESTS_SUPPORT_CIRCUITS_H

#include "certify/verify.h"
#include "tests/support/networks.h"

#define LONE_TEAM ((rf_team){&rf_collectives_single})

typedef struct {
    rf_circuit *circuit;
    rf_witness *witness;
    rf_verifier *verifier;
} prover;

/* From any thread. The caller clears it whatever the outcome. */
rf_status prover_init(prover *p, const toy *t, const rf_model *model,
                      rf_team team, rf_verify_options options, rf_error *error);
void prover_clear(prover *p);

/* The box around an example, with no clauses. */
rf_hazard box_around(const toy *t, size_t example, double radius);
void box_clear(rf_hazard *box);

/* A point of the box. Every other one is a corner. */
void box_sample(float *out, const rf_hazard *box, size_t inputs, size_t number,
                rf_random *random);

#endif
