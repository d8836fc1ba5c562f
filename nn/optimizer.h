/* Momentum SGD on a shard's packed weights. */
#ifndef RF_NN_OPTIMIZER_H
#define RF_NN_OPTIMIZER_H

#include "nn/pass.h"
#include "nn/recipe.h"

/* Turns the gradient that the passes left into that of the trained weights:
 * adds the Frobenius decay, goes from A to U, and applies ClipLR. */
void rf_gradient_complete(const rf_pass *pass, const rf_recipe *recipe);

/* Clips the completed gradient, takes one step, and zeroes the gradient. If
 * that is not finite, it returns false and changes nothing. */
bool rf_optimizer_step(const rf_pass *pass, float *velocity,
                       const rf_recipe *recipe);

#endif
