/* What a device can hold: the keep ratio and the micro-batch that fit a budget.
 * A smaller micro-batch changes only speed and the order of sums, so it is
 * given up first. */
#ifndef RF_CLIENT_CAPACITY_H
#define RF_CLIENT_CAPACITY_H

#include "nn/footprint.h"
#include "transport/outline.h"

typedef struct {
    uint64_t bytes;   /* the budget */
    uint64_t reserve; /* what else has to fit in it */
    bool stashes;     /* transfers lie in memory, not in a state folder */
    uint64_t reading; /* the process's peak while it reads its examples */
} rf_allowance;

typedef struct {
    rf_keep keep;
    size_t micro_batch;
    rf_footprint parts;
    uint64_t peak; /* with the reserve */
} rf_fit;

/* The largest class of the outline that fits, or if it lists none the largest
 * keep ratio; RF_EINVAL, with the smallest budget that would do, if none does.
 * Without a graph the training is the caller's, and only the shard counts. */
rf_status rf_capacity_choose(rf_fit *out, const rf_outline *outline,
                             const rf_graph *graph, rf_allowance allowance,
                             rf_error *err);

/* The same for a shard that is in hand: `most`, halved until it fits. */
rf_status rf_capacity_of_shard(size_t *micro_batch, const rf_model *shard,
                               const rf_graph *graph, size_t most,
                               rf_allowance allowance, rf_error *err);

#endif
