/* Momentum SGD on a shard's packed weights. */
#ifndef RF_NN_OPTIMIZER_H
#define RF_NN_OPTIMIZER_H

#include "nn/pass.h"
#include "nn/recipe.h"

/* Turns the gradient that the passes left into that of the trained weights:
 * adds the Frobenius decay, and applies ClipLR. */
void rf_gradient_complete(const rf_pass *pass, const rf_recipe *recipe);

/* Clips the completed gradient, takes one step, and zeroes the gradient. If
 * that is not finite, it returns false and changes nothing. `velocity` has the
 * shard's tensors, each in the order of its packed weights. */
bool rf_optimizer_step(const rf_pass *pass, const rf_model *velocity,
                       const rf_recipe *recipe);

#endif
