/* Lays out buffers in one block, so that those alive at once never overlap. */
#ifndef RF_NN_ARENA_H
#define RF_NN_ARENA_H

#include <stddef.h>

#include "core/error.h"

typedef struct {
    size_t floats;
    size_t first, last; /* the times of its first and last use */
    size_t offset;
    bool is_scratch; /* no result of the network, nor a gradient of one */
} rf_lifetime;

/* Sets each offset and the block's size, in floats. The largest buffer goes
 * first, and each takes the lowest aligned place that is free for its life. */
rf_status rf_arena_lay_out(size_t *total, rf_lifetime *buffers, size_t count,
                           rf_error *err);

#endif
