/* Averages, which are linear, and maxima, for which
 *
 *   x[picks[0]] <= max(x) <= above x[picks[1]] + slack. */
#include <math.h>

#include "certify/rules.h"

/* The places of the inputs under one value's window, less the padding. */
typedef struct {
    size_t first, count;
    size_t across, step, line; /* in a line; to the next; to the next line */
} window;

static window window_of(const rf_gate *g, size_t value)
{
    size_t channels = g->out.channels, pixel = value / channels;
    rf_reach down = rf_reach_of(g->down, pixel / g->out.width, g->in.height),
             across = rf_reach_of(g->across, pixel % g->out.width, g->in.width);
    return (window){(down.first * g->in.width + across.first) * channels +
                        value % channels,
                    down.count * across.count, across.count, channels,
                    g->in.width * channels};
}

static size_t tap_of(const window *w, size_t tap)
{
    return w->first + tap / w->across * w->line + tap % w->across * w->step;
}

/* The first row's coefficient of one of the input's values. */
static double *input_at(const rf_walk *walk, const rf_gate *g, size_t place)
{
    size_t pixel = place / g->in.channels;
    return rf_walk_at(walk, g->from, 0, pixel / g->in.width,
                      pixel % g->in.width) +
           place % g->in.channels;
}

/* The place among a gate's values of one of a row's coefficients. */
static size_t value_of(const rf_walk *walk, const rf_gate *g,
                       size_t coefficient)
{
    rf_patch p = walk->patches[rf_gate_index(walk, g)];
    size_t line = p.width * g->out.channels;
    return ((p.top + coefficient / line) * g->out.width + p.left) *
               g->out.channels +
           coefficient % line;
}

static double share_of(const rf_gate *g)
{
    return 1 / (double)(g->down.size * g->across.size);
}

static rf_status pool(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    bool averages = g->kind == RF_GATE_AVERAGE;
    for (size_t i = 0; i < g->count; i++) {
        window w = window_of(g, i);
        for (size_t row = 0; row < walk->rows; row++) {
            const double *x =
                rf_walk_values(walk, g->from) + row * rf_extent_values(g->in);
            double y = x[w.first];
            for (size_t tap = 1; tap < w.count; tap++)
                y = averages ? y + x[tap_of(&w, tap)]
                             : fmax(y, x[tap_of(&w, tap)]);
            rf_walk_values(walk, rf_gate_index(walk, g))[row * g->count + i] =
                averages ? y * share_of(g) : y;
        }
    }
    return RF_OK;
}

/* ---- Averages ------------------------------------------------------------ */

static rf_status bound_average(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                               rf_error *err)
{
    for (size_t i = 0; i < g->count; i++) {
        window w = window_of(g, i);
        double centre = 0, radius = 0, size = 0;
        for (size_t tap = 0; tap < w.count; tap++) {
            size_t at = rf_source_at(walk, g) + tap_of(&w, tap);
            centre += share_of(g) * rf_bounds_centre(b, at);
            radius += share_of(g) * rf_bounds_radius(b, at);
            size += share_of(g) * fabs(rf_bounds_centre(b, at));
        }
        rf_bounds_set(b, g->at + i, centre, radius,
                      rf_slack_of(b, g->roundings, size + radius));
    }
    return RF_OK;
}

static rf_status average_backward(rf_walk *walk, const rf_gate *g,
                                  rf_error *err)
{
    rf_walk_take_offsets(walk, g);
    size_t channels = g->out.channels;
    double share = share_of(g);
    for (rf_strip s = {0}; rf_strip_next(&s, walk, g);)
        for (size_t at = 0; at < s.count; at += channels) {
            window w = window_of(g, s.first + at);
            for (size_t tap = 0; tap < w.count; tap++) {
                double *to = input_at(walk, g, tap_of(&w, tap)) +
                             s.row * rf_walk_width(walk, g->from);
                for (size_t c = 0; c < channels; c++)
                    to[c] += share * s.a[at + c];
            }
        }
    return RF_OK;
}

const rf_rules rf_average_rules = {bound_average, average_backward, pool};

/* ---- Maxima -------------------------------------------------------------- */

/* The upper line is the chord of max(x[top], rival), where `rival` is the most
 * that any other input can be. */
static rf_status bound_maximum(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                               rf_error *err)
{
    const double *lower = b->lower + rf_source_at(walk, g),
                 *upper = b->upper + rf_source_at(walk, g);
    for (size_t i = 0, at = g->at; i < g->count; i++, at++) {
        window w = window_of(g, i);
        size_t safest = w.first, top = w.first;
        double rival = -INFINITY;
        for (size_t tap = 1; tap < w.count; tap++) {
            size_t x = tap_of(&w, tap);
            rival = fmax(rival, fmin(upper[x], upper[top]));
            safest = lower[x] > lower[safest] ? x : safest;
            top = upper[x] > upper[top] ? x : top;
        }
        b->lower[at] = lower[safest];
        b->upper[at] = upper[top];
        b->picks[2 * at] = (uint32_t)safest;
        b->picks[2 * at + 1] = (uint32_t)top;
        bool wins = lower[top] >= rival;
        b->above[at] =
            wins ? 1 : (upper[top] - rival) / (upper[top] - lower[top]);
        b->slack[at] =
            wins ? 0
                 : rival - b->above[at] * lower[top] +
                       (RF_WIDEN - 1) * (fabs(rival) + fabs(lower[top]));
    }
    return RF_OK;
}

static rf_status maximum_backward(rf_walk *walk, const rf_gate *g,
                                  rf_error *err)
{
    const rf_bounds *b = walk->bounds;
    size_t index = rf_gate_index(walk, g), width = rf_walk_width(walk, index),
           pitch = rf_walk_width(walk, g->from);
    for (size_t i = 0; i < width; i++) {
        size_t at = g->at + value_of(walk, g, i);
        double *safest = input_at(walk, g, b->picks[2 * at]),
               *top = input_at(walk, g, b->picks[2 * at + 1]);
        for (size_t row = 0; row < walk->rows; row++) {
            double a = walk->a[index][row * width + i];
            if (a < 0) {
                top[row * pitch] += a * b->above[at];
                walk->constant[row] += a * b->slack[at];
            } else {
                safest[row * pitch] += a;
            }
        }
    }
    return RF_OK;
}

static rf_status maximum_retrace(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    const rf_bounds *b = walk->bounds;
    size_t index = rf_gate_index(walk, g);
    for (size_t row = 0; row < walk->rows; row++) {
        const double *x = rf_walk_values(walk, g->from) +
                          row * rf_extent_values(g->in),
                     *a = walk->a[index] + row * g->count;
        double *y = rf_walk_values(walk, index) + row * g->count;
        for (size_t i = 0, at = g->at; i < g->count; i++, at++)
            y[i] = a[i] < 0
                       ? b->above[at] * x[b->picks[2 * at + 1]] + b->slack[at]
                       : x[b->picks[2 * at]];
    }
    return RF_OK;
}

const rf_rules rf_maximum_rules = {bound_maximum, maximum_backward, pool,
                                   maximum_retrace};
