#include "backends/collectives.h"

#include <math.h>

#include "core/memory.h"

static rf_status settle_alone(const rf_collectives *self, rf_status st,
                              rf_error *err)
{
    return st;
}

static void close_alone(rf_collectives *self)
{
}

const rf_collectives rf_collectives_single = {
    .rank = RF_LEADER,
    .size = 1,
    .broadcast = rf_broadcast_by_tree,
    .settle = settle_alone,
    .close = close_alone,
};

rf_status rf_broadcast_by_tree(const rf_collectives *self, void *bytes,
                               size_t count, size_t root, rf_error *err)
{
    /* In each step, the `reached` ranks from the root on serve as many more. */
    size_t size = self->size, place = (self->rank + size - root) % size;
    for (size_t reached = 1; reached < size; reached *= 2)
        if (place < reached && place + reached < size)
            RF_TRY(self->send(self, bytes, count, (self->rank + reached) % size,
                              err));
        else if (place >= reached && place < 2 * reached)
            RF_TRY(self->receive(self, bytes, count,
                                 (self->rank + size - reached) % size, err));
    return RF_OK;
}

rf_status rf_ranks_move(const rf_collectives *ranks, void *bytes, size_t count,
                        size_t from, size_t to, rf_error *err)
{
    if (from != to && ranks->rank == from)
        return ranks->send(ranks, bytes, count, to, err);
    if (from != to && ranks->rank == to)
        return ranks->receive(ranks, bytes, count, from, err);
    return RF_OK;
}

static rf_status reduce(const rf_collectives *ranks, double *values,
                        size_t count, bool adding, rf_error *err)
{
    double theirs[512];
    for (size_t first = 0; first < count; first += RF_COUNT(theirs)) {
        size_t step = rf_min(count - first, RF_COUNT(theirs));
        double *mine = values + first;
        bool leads = ranks->rank == RF_LEADER;
        for (size_t from = 1; from < ranks->size; from++) {
            RF_TRY(rf_ranks_move(ranks, leads ? theirs : mine,
                                 step * sizeof *mine, from, RF_LEADER, err));
            for (size_t i = 0; leads && i < step; i++)
                mine[i] =
                    adding ? mine[i] + theirs[i] : fmax(mine[i], theirs[i]);
        }
    }
    return ranks->broadcast(ranks, values, count * sizeof *values, RF_LEADER,
                            err);
}

rf_status rf_ranks_maximum(const rf_collectives *ranks, double *values,
                           size_t count, rf_error *err)
{
    return reduce(ranks, values, count, false, err);
}

rf_status rf_ranks_sum(const rf_collectives *ranks, double *values,
                       size_t count, rf_error *err)
{
    return reduce(ranks, values, count, true, err);
}

rf_status rf_ranks_meet(const rf_collectives *ranks, rf_error *err)
{
    return rf_ranks_maximum(ranks, &(double){0}, 1, err);
}

static int costliest_first(const void *left, const void *right)
{
    const rf_ownership *a = left, *b = right;
    if (a->cost != b->cost)
        return a->cost > b->cost ? -1 : 1;
    return (a->layer > b->layer) - (a->layer < b->layer);
}

rf_status rf_owners_deal(rf_ownership *layers, size_t count, size_t ranks,
                         rf_error *err)
{
    double *load = rf_calloc(ranks, sizeof *load);
    if (!load)
        return rf_fail_nomem(err);
    qsort(layers, count, sizeof *layers, costliest_first);
    for (size_t i = 0; i < count; i++) {
        size_t idlest = 0;
        for (size_t rank = 1; rank < ranks; rank++)
            if (load[rank] <= load[idlest])
                idlest = rank;
        layers[i].owner = idlest;
        load[idlest] += layers[i].cost;
    }
    free(load);
    return RF_OK;
}
