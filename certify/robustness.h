/* Whether a classifier's answers stand within a radius of labelled examples. */
#ifndef RF_CERTIFY_ROBUSTNESS_H
#define RF_CERTIFY_ROBUSTNESS_H

#include "certify/verify.h"

/* Told of each example in order, on every rank. Under RF_SAT `input` is the
 * counterexample, (height, width, channels). */
typedef rf_status rf_ruling_fn(size_t example, const rf_ruling *ruling,
                               const float *input, void *context,
                               rf_error *err);

typedef struct {
    rf_circuit *circuit;
    rf_witness *witness;
    const rf_verify_options *options;
    rf_examples examples;
    double radius; /* bytes count as from 0 to 1, and stay within that */
    rf_ruling_fn *tell;
    void *context;
} rf_robustness;

/* If the team is cancelled it is RF_ECANCELLED, and what it has told stands. */
rf_status rf_robustness_run(const rf_robustness *job, rf_error *err);

#endif
