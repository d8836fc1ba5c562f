/* What a client is asked to do in a round, and the callback that does it. The
 * simulator reaches training only through this, as a device does. */
#ifndef RF_CLIENT_TASK_H
#define RF_CLIENT_TASK_H

#include <stdatomic.h>

#include "nn/network.h"
#include "nn/recipe.h"

typedef struct {
    const char *client;
    uint64_t seed, round;
    rf_recipe recipe; /* with this round's rate */
    rf_model *shard;  /* the callback changes each tensor's `data` in place */
    const atomic_bool *cancel; /* or NULL */
} rf_task;

typedef struct {
    uint64_t examples; /* the update's weight */
    double loss;
} rf_report;

/* RF_EDECLINED gives no update, and RF_ENUMERIC says that training diverged;
 * the round goes on without the client. Any other failure ends the run. */
typedef rf_status rf_train_fn(rf_report *out, const rf_task *task,
                              void *context, rf_error *err);

/* The built-in trainer, whose context is an rf_local. */
typedef struct {
    const rf_network *network;
    rf_examples examples;
} rf_local;

rf_train_fn rf_train_locally;

#endif
