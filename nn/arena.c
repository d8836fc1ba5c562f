#include "nn/arena.h"

#include "core/memory.h"

static int larger_first(const void *left, const void *right)
{
    const rf_lifetime *a = *(rf_lifetime *const *)left,
                      *b = *(rf_lifetime *const *)right;
    if (a->floats != b->floats)
        return a->floats > b->floats ? -1 : 1;
    return (a > b) - (a < b);
}

static size_t end_of(const rf_lifetime *buffer)
{
    return buffer->offset +
           rf_round_up(buffer->floats, RF_ALIGN / sizeof(float));
}

/* order[0, placed) have their places, and stand by rising offset. */
static void place_next(rf_lifetime **order, size_t placed)
{
    rf_lifetime *buffer = order[placed];
    buffer->offset = 0;
    for (size_t i = 0; i < placed && order[i]->offset < end_of(buffer); i++)
        if (order[i]->first <= buffer->last && buffer->first <= order[i]->last)
            buffer->offset = rf_max(buffer->offset, end_of(order[i]));

    for (; placed > 0 && order[placed - 1]->offset > buffer->offset; placed--)
        order[placed] = order[placed - 1];
    order[placed] = buffer;
}

rf_status rf_arena_lay_out(size_t *total, rf_lifetime *buffers, size_t count,
                           rf_error *err)
{
    rf_lifetime **order = rf_malloc(count, sizeof(rf_lifetime *));
    if (!order)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < count; i++)
        order[i] = &buffers[i];
    qsort(order, count, sizeof(rf_lifetime *), larger_first);
    for (size_t i = 0; i < count; i++)
        place_next(order, i);
    free(order);

    *total = 0;
    for (size_t i = 0; i < count; i++)
        *total = rf_max(*total, end_of(&buffers[i]));
    return RF_OK;
}
