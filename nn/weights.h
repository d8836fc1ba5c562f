/* Moves values between a shard, in PyTorch's layouts, and a program's. */
#ifndef RF_NN_WEIGHTS_H
#define RF_NN_WEIGHTS_H

#include "nn/program.h"

/* A new array of the program's `weight_floats`; NULL without memory. */
float *rf_weights_pack(const rf_program *program, const rf_model *shard);

/* The same for a model whose tensors may be away; one at a time is read.
 * `supply`, unless NULL, is shown the values of each just before they are used,
 * and it is then what fills them in if the tensor is away. */
typedef rf_status rf_supply_fn(void *values, size_t tensor, void *context,
                               rf_error *err);
rf_status rf_weights_fetch(float **out, const rf_program *program,
                           const rf_model *model, rf_supply_fn *supply,
                           void *context, rf_error *err);

/* `values` are trained weights, or anything laid out like them. Frozen tensors
 * are left as they are. */
void rf_weights_unpack(rf_model *shard, const rf_program *program,
                       float *values);

#endif
