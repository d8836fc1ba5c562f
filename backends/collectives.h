/* How the ranks of one job exchange bytes, and which of them owns each layer.
 *
 * Calls block, and both sides give the same count. Ranks that walk one list of
 * transfers in the same order therefore cannot deadlock. A rank that cannot go
 * on breaks the job, and from then on every call on every rank fails with that
 * first cause, so nobody waits for it. One thread at a time uses a rank. */
#ifndef RF_BACKENDS_COLLECTIVES_H
#define RF_BACKENDS_COLLECTIVES_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

/* The rank that has the files and the sockets, and tells the others what to do.
 */
#define RF_LEADER ((size_t)0)

typedef struct rf_collectives rf_collectives;

struct rf_collectives {
    size_t rank, size;
    void *state;

    rf_status (*send)(const rf_collectives *self, const void *bytes,
                      size_t count, size_t to, rf_error *err);
    rf_status (*receive)(const rf_collectives *self, void *bytes, size_t count,
                         size_t from, rf_error *err);

    /* Gives every rank the bytes that `root` has. */
    rf_status (*broadcast)(const rf_collectives *self, void *bytes,
                           size_t count, size_t root, rf_error *err);

    /* Breaks the job with `st` and `err`, unless `st` is RF_OK. Either way it
     * returns the job's first cause, if there is one, and does not block. */
    rf_status (*settle)(const rf_collectives *self, rf_status st,
                        rf_error *err);

    void (*close)(rf_collectives *self);
};

/* One process, which is rank 0 of 1. Nobody waits for it, so it never breaks.
 */
extern const rf_collectives rf_collectives_single;

/* Fills in `size` ranks for as many threads of this process. Breaking the job
 * sets `alarm`, unless that is NULL. Each rank is closed once. */
rf_status rf_collectives_threads(rf_collectives *ranks, size_t size,
                                 atomic_bool *alarm, rf_error *err);

/* A broadcast made of sends, down a binomial tree. */
rf_status rf_broadcast_by_tree(const rf_collectives *self, void *bytes,
                               size_t count, size_t root, rf_error *err);

/* Moves bytes from one rank to another. On any other rank, and if the two are
 * the same, it does nothing. */
rf_status rf_ranks_move(const rf_collectives *ranks, void *bytes, size_t count,
                        size_t from, size_t to, rf_error *err);

/* Gives every rank the largest of each value, which unlike a sum is the same
 * for any number of ranks. None returns before all have called it. */
rf_status rf_ranks_maximum(const rf_collectives *ranks, double *values,
                           size_t count, rf_error *err);
rf_status rf_ranks_meet(const rf_collectives *ranks, rf_error *err);

/* Gives every rank the same bits of each sum, taken in the order of the ranks.
 */
rf_status rf_ranks_sum(const rf_collectives *ranks, double *values,
                       size_t count, rf_error *err);

typedef struct {
    size_t layer;
    double cost;
    size_t owner;
} rf_ownership;

/* Sorts the layers by falling cost, and gives each in turn to the rank that has
 * least so far. The leader has other work, so it loses ties. */
rf_status rf_owners_deal(rf_ownership *layers, size_t count, size_t ranks,
                         rf_error *err);

#endif
