/* Moves values between a shard, in PyTorch's layouts, and a program's. */
#ifndef RF_NN_WEIGHTS_H
#define RF_NN_WEIGHTS_H

#include "nn/program.h"

/* A new array of the program's `weight_floats`; NULL without memory. */
float *rf_weights_pack(const rf_program *program, const rf_model *shard);

/* One of a step's parameters alone. */
void rf_weights_put(float *weights, const rf_step *step, rf_parameter which,
                    const rf_tensor *t);

/* `values` are trained weights, or anything laid out like them. Frozen tensors
 * are left as they are. */
void rf_weights_unpack(rf_model *shard, const rf_program *program,
                       float *values);

#endif
