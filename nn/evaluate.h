/* Scores a model or a shard on labelled examples. */
#ifndef RF_NN_EVALUATE_H
#define RF_NN_EVALUATE_H

#include <stdatomic.h>

#include "core/pool.h"
#include "nn/network.h"

typedef struct {
    double loss, accuracy; /* means over the examples */
    size_t examples;
} rf_evaluation;

/* The result is the same at any thread count. `cancel` may be NULL. */
rf_status rf_evaluate(rf_evaluation *out, const rf_network *network,
                      const rf_model *model, const rf_examples *examples,
                      rf_pool *pool, const atomic_bool *cancel, rf_error *err);

#endif
