/* What each kind of gate does to intervals, to a walk, and to plain values. */
#ifndef RF_CERTIFY_RULES_H
#define RF_CERTIFY_RULES_H

#include <float.h>

#include "certify/walk.h"

/* Loops that take most of the time are compiled for each vector unit. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define RF_HOT __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define RF_HOT
#endif

/* Covers the rounding of our own float64 in a line's intercept. */
#define RF_WIDEN (1 + 0x1p-40)

typedef rf_status rf_rule_fn(rf_walk *walk, const rf_gate *gate, rf_error *err);

typedef struct {
    /* Sets the gate's bounds, and any lines and slack, from its inputs'. */
    rf_status (*bound)(rf_bounds *bounds, rf_walk *walk, const rf_gate *gate,
                       rf_error *err);

    /* Adds to its inputs' coefficients and to the constants. */
    rf_rule_fn *backward;

    /* `retrace` is NULL for a linear gate, whose only line is itself. */
    rf_rule_fn *forward, *retrace;
} rf_rules;

extern const rf_rules rf_matrix_rules, rf_scale_rules, rf_add_rules,
    rf_average_rules, rf_relu_rules, rf_maximum_rules, rf_norm_rules;

const rf_rules *rf_rules_of(const rf_gate *gate);

static inline size_t rf_gate_index(const rf_walk *walk, const rf_gate *gate)
{
    return (size_t)(gate - walk->circuit->gates);
}

/* The place of the first value of a gate's input, among all gates'. */
static inline size_t rf_source_at(const rf_walk *walk, const rf_gate *gate)
{
    return walk->circuit->gates[gate->from].at;
}

/* How many coefficients a row has on a gate. */
static inline size_t rf_walk_width(const rf_walk *walk, size_t gate)
{
    rf_patch p = walk->patches[gate];
    return p.height * p.width * walk->circuit->gates[gate].out.channels;
}

/* A row's coefficients for a pixel of the gate, which its patch must hold. */
static inline double *rf_walk_at(const rf_walk *walk, size_t gate, size_t row,
                                 size_t y, size_t x)
{
    rf_patch p = walk->patches[gate];
    return walk->a[gate] +
           ((row * p.height + y - p.top) * p.width + x - p.left) *
               walk->circuit->gates[gate].out.channels;
}

/* One line of pixels of one row's patch, whose values lie side by side. */
typedef struct {
    size_t row, y;
    size_t first, count; /* among the gate's values */
    const double *a;
} rf_strip;

/* Steps a zeroed strip through a walk's, and is false after the last. */
bool rf_strip_next(rf_strip *strip, const rf_walk *walk, const rf_gate *gate);

/* The coefficients of the same pixels of an input. */
static inline double *rf_strip_on(const rf_strip *strip, const rf_walk *walk,
                                  const rf_gate *gate, size_t input)
{
    return rf_walk_at(walk, input, strip->row, strip->y,
                      walk->patches[rf_gate_index(walk, gate)].left);
}

/* Adds a gate's bias, if it has one, to the constants, and takes its slack off.
 */
void rf_walk_take_offsets(rf_walk *walk, const rf_gate *gate);

/* The part of a window that is not padding: so many of its taps from `tap` on,
 * over the input's pixels from `first` on. */
typedef struct {
    size_t tap, first, count;
} rf_reach;

static inline rf_reach rf_reach_of(rf_slide slide, size_t position, size_t side)
{
    size_t start = position * slide.stride,
           end = start + slide.size - slide.padding;
    size_t tap = start < slide.padding ? slide.padding - start : 0,
           first = start + tap - slide.padding;
    return (rf_reach){tap, first, (end < side ? end : side) - first};
}

/* How far float32 can be off after so many roundings, in any order, where the
 * terms' absolute values sum to `size`. A thousandth more covers our float64.
 */
static inline double rf_slack_of(const rf_bounds *bounds, size_t roundings,
                                 double size)
{
    double unit = (double)roundings * 0x1p-24;
    if (!bounds->rounds)
        return 0;
    return unit < 1
               ? 1.001 * unit / (1 - unit) * size + (double)roundings * FLT_MIN
               : DBL_MAX;
}

static inline void rf_bounds_set(rf_bounds *bounds, size_t at, double centre,
                                 double radius, double slack)
{
    bounds->lower[at] = centre - radius - slack;
    bounds->upper[at] = centre + radius + slack;
    bounds->slack[at] = slack;
}

static inline double rf_bounds_centre(const rf_bounds *bounds, size_t at)
{
    return (bounds->upper[at] + bounds->lower[at]) / 2;
}

static inline double rf_bounds_radius(const rf_bounds *bounds, size_t at)
{
    return (bounds->upper[at] - bounds->lower[at]) / 2;
}

#endif
