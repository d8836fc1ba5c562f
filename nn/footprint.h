/* The memory that a shard needs, worked out from its shapes by the code that
 * lays it out. docs/memory.md defines the target. */
#ifndef RF_NN_FOOTPRINT_H
#define RF_NN_FOOTPRINT_H

#include "nn/program.h"

/* All in bytes. */
typedef struct {
    size_t shard;    /* as it came; in training it holds the momentum */
    size_t weights;  /* packed */
    size_t gradient; /* in training */
    size_t arena;    /* activations, their gradients, and scratch */
    size_t live;     /* the most of the arena that is in use at once */
    size_t target;   /* what the method itself needs for training */
} rf_footprint;

static inline size_t rf_footprint_bytes(const rf_footprint *f)
{
    return f->shard + f->weights + f->gradient + f->arena;
}

/* Neither reads a value of the shard, so it need not have any. */
size_t rf_shard_bytes(const rf_model *shard);
rf_status rf_footprint_of_training(rf_footprint *out, const rf_graph *graph,
                                   const rf_model *shard, size_t micro_batch,
                                   rf_error *err);

#endif
