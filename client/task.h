/* What a client is asked to do in a round, and the callback that does it. The
 * simulator reaches training only through this, as a device does. */
#ifndef RF_CLIENT_TASK_H
#define RF_CLIENT_TASK_H

#include <stdatomic.h>

#include "core/metrics.h"
#include "nn/train.h"

struct rf_task {
    rf_task_info info; /* what the SDK shows of it */
    rf_recipe recipe;  /* with this round's rate */
    rf_model *shard;   /* the callback changes each tensor's `data` in place */
    const atomic_bool *cancel; /* or NULL */
    rf_train_watcher watcher;  /* of the built-in trainer */
    size_t scoring_batch;      /* of its evaluator, as rf_scoring has it */
    rf_score_details *details; /* for an evaluation to fill in; or NULL */
};

/* Fills in everything but the shard, `cancel` and `watcher`. */
rf_task rf_task_make(const char *client, uint64_t seed, uint64_t round,
                     rf_recipe recipe, double holdout);

/* The built-in trainer and evaluator, whose context is an rf_local. The first
 * leaves the task's held-out share of the examples alone, and the second takes
 * only that. An example's values decide which part it is in, so it stays there
 * when others come and go. */
typedef struct {
    const rf_network *network;
    rf_examples examples;
} rf_local;

rf_train_fn rf_train_locally, rf_evaluate_locally;

/* How many of the examples the second would take. */
size_t rf_held_out_count(const rf_examples *examples, double share);

#endif
