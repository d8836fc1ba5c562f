/* How the ranks of one job exchange data, and which of them owns each layer.
 * Every rank makes the same calls in the same order. */
#ifndef RF_BACKENDS_COLLECTIVES_H
#define RF_BACKENDS_COLLECTIVES_H

#include <stddef.h>

#include "core/error.h"

typedef struct rf_collectives rf_collectives;

struct rf_collectives {
    size_t rank, size;
    void *state;

    /* Gives every rank the bytes that `root` has. */
    rf_status (*broadcast)(const rf_collectives *self, void *bytes,
                           size_t count, size_t root, rf_error *err);

    /* Gives every rank the largest of each value, which unlike a sum is the
     * same for any number of ranks. */
    rf_status (*maximum)(const rf_collectives *self, double *values,
                         size_t count, rf_error *err);
};

/* One process, which is rank 0 of 1. */
extern const rf_collectives rf_collectives_single;

typedef struct {
    size_t layer;
    double cost;
    size_t owner;
} rf_ownership;

/* Sorts the layers by falling cost, and gives each in turn to the rank that
 * has least so far. */
rf_status rf_owners_deal(rf_ownership *layers, size_t count, size_t ranks,
                         rf_error *err);

#endif
