/* The real forward pass, in float32 on the trainer's kernels, which alone can
 * confirm a counterexample. */
#ifndef RF_CERTIFY_WITNESS_H
#define RF_CERTIFY_WITNESS_H

#include "nn/network.h"

typedef struct rf_witness rf_witness;

/* It borrows both. The weights are read when they are first needed, and with
 * `frugal` let go after each use. */
rf_status rf_witness_create(rf_witness **out, const rf_network *network,
                            const rf_model *model, bool frugal, rf_error *err);
void rf_witness_destroy(rf_witness *witness);

/* From any thread. The input is (height, width, channels), before its scaling.
 */
rf_status rf_witness_run(double *outputs, rf_witness *witness,
                         const float *input, rf_error *err);

#endif
