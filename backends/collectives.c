#include "backends/collectives.h"

#include "core/memory.h"

static rf_status broadcast_alone(const rf_collectives *self, void *bytes,
                                 size_t count, size_t root, rf_error *err)
{
    return RF_OK;
}

static rf_status maximum_alone(const rf_collectives *self, double *values,
                               size_t count, rf_error *err)
{
    return RF_OK;
}

const rf_collectives rf_collectives_single = {
    .rank = 0,
    .size = 1,
    .broadcast = broadcast_alone,
    .maximum = maximum_alone,
};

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
            if (load[rank] < load[idlest])
                idlest = rank;
        layers[i].owner = idlest;
        load[idlest] += layers[i].cost;
    }
    free(load);
    return RF_OK;
}
