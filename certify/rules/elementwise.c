/* The linear gates that take each value by itself: scales and sums. */
#include <math.h>

#include "certify/rules.h"

static rf_status bound_scale(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                             rf_error *err)
{
    size_t from = rf_source_at(walk, g);
    for (size_t i = 0; i < g->count;)
        for (size_t c = 0; c < g->out.channels; c++, i++) {
            double centre = g->scale[c] * rf_bounds_centre(b, from + i),
                   radius = fabs(g->scale[c]) * rf_bounds_radius(b, from + i);
            rf_bounds_set(
                b, g->at + i, centre + g->bias[c], radius,
                rf_slack_of(b, g->roundings,
                            fabs(centre) + radius + fabs(g->bias[c])));
        }
    return RF_OK;
}

RF_HOT static void add_products(double *restrict to, const double *a,
                                const double *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += a[i] * b[i];
}

static rf_status scale_backward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    rf_walk_take_offsets(walk, g);
    double *line = walk->scratch; /* the scales, for a whole line of pixels */
    for (size_t i = 0; i < g->out.width * g->out.channels; i++)
        line[i] = g->scale[i % g->out.channels];
    for (rf_strip s = {0}; rf_strip_next(&s, walk, g);)
        add_products(rf_strip_on(&s, walk, g, g->from), s.a, line, s.count);
    return RF_OK;
}

static rf_status scale_forward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    const double *x = rf_walk_values(walk, g->from);
    double *y = rf_walk_values(walk, rf_gate_index(walk, g));
    for (size_t i = 0; i < walk->rows * g->count;)
        for (size_t c = 0; c < g->out.channels; c++, i++)
            y[i] = x[i] * g->scale[c] + g->bias[c];
    return RF_OK;
}

const rf_rules rf_scale_rules = {bound_scale, scale_backward, scale_forward};

static rf_status bound_sum(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                           rf_error *err)
{
    size_t x = rf_source_at(walk, g), y = walk->circuit->gates[g->with].at;
    for (size_t i = 0; i < g->count; i++) {
        double one = rf_bounds_centre(b, x + i),
               other = rf_bounds_centre(b, y + i),
               radius = rf_bounds_radius(b, x + i) + rf_bounds_radius(b, y + i);
        rf_bounds_set(
            b, g->at + i, one + other, radius,
            rf_slack_of(b, g->roundings, fabs(one) + fabs(other) + radius));
    }
    return RF_OK;
}

static rf_status sum_backward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    rf_walk_take_offsets(walk, g);
    const size_t inputs[] = {g->from, g->with};
    for (size_t side = 0; side < 2; side++)
        for (rf_strip s = {0}; rf_strip_next(&s, walk, g);) {
            double *to = rf_strip_on(&s, walk, g, inputs[side]);
            for (size_t i = 0; i < s.count; i++)
                to[i] += s.a[i];
        }
    return RF_OK;
}

static rf_status sum_forward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    const double *x = rf_walk_values(walk, g->from),
                 *with = rf_walk_values(walk, g->with);
    double *y = rf_walk_values(walk, rf_gate_index(walk, g));
    for (size_t i = 0; i < walk->rows * g->count; i++)
        y[i] = x[i] + with[i];
    return RF_OK;
}

const rf_rules rf_add_rules = {bound_sum, sum_backward, sum_forward};
