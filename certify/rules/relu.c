/* below x <= relu(x) <= above x + slack. */
#include <string.h>

#include "certify/rules.h"

static rf_status bound(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                       rf_error *err)
{
    size_t from = rf_source_at(walk, g);
    for (size_t i = 0, at = g->at; i < g->count; i++, at++) {
        double lower = b->lower[from + i], upper = b->upper[from + i];
        bool unstable = lower < 0 && upper > 0;
        b->lower[at] = lower < 0 ? 0 : lower;
        b->upper[at] = upper < 0 ? 0 : upper;
        b->below[at] = upper > -lower;
        b->above[at] = unstable ? upper / (upper - lower) : b->below[at];
        b->slack[at] = unstable ? -lower * b->above[at] * RF_WIDEN : 0;
    }
    return RF_OK;
}

typedef struct {
    const double *below, *above, *slack;
} lines;

/* The unstable ReLUs of a gate, as places among a row's choices. */
static rf_span choices_at(const rf_walk *walk, const rf_gate *g)
{
    if (!walk->choices)
        return (rf_span){0};
    const size_t *first =
        walk->choices->unstable->first + rf_gate_index(walk, g);
    return (rf_span){first[0], first[1] - first[0]};
}

/* The first call copies the gate's lines, and each then puts in a row's own. */
static lines lines_of(const rf_walk *walk, const rf_gate *g, size_t row)
{
    const rf_bounds *b = walk->bounds;
    const rf_choices *c = walk->choices;
    lines usual = {b->below + g->at, b->above + g->at, b->slack + g->at};
    if (!c)
        return usual;
    double *below = walk->scratch, *above = below + g->count,
           *slack = above + g->count;
    if (row == 0) {
        memcpy(below, usual.below, g->count * sizeof *below);
        memcpy(above, usual.above, g->count * sizeof *above);
        memcpy(slack, usual.slack, g->count * sizeof *slack);
    }
    rf_span span = choices_at(walk, g);
    for (size_t k = span.first; k < span.first + span.count; k++) {
        size_t i = c->unstable->places[k];
        int8_t side = c->sides[row * c->pitch + k];
        below[i] = side ? (double)(side > 0) : c->knobs[row * c->pitch + k];
        above[i] = side ? below[i] : usual.above[i];
        slack[i] = side ? 0 : usual.slack[i];
    }
    return (lines){below, above, slack};
}

/* Returns what the constant gains. */
RF_HOT static double relax(double *restrict to, const double *a,
                           const double *below, const double *above,
                           const double *slack, size_t count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        double low = below[i], high = above[i], gap = slack[i];
        to[i] += a[i] * (a[i] < 0 ? high : low);
        sum += a[i] * (a[i] < 0 ? gap : 0);
    }
    return sum;
}

static rf_status backward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    lines l = lines_of(walk, g, 0);
    size_t rows_begun = 1;
    for (rf_strip s = {0}; rf_strip_next(&s, walk, g);) {
        if (s.row == rows_begun)
            l = lines_of(walk, g, rows_begun++);
        walk->constant[s.row] +=
            relax(rf_strip_on(&s, walk, g, g->from), s.a, l.below + s.first,
                  l.above + s.first, l.slack + s.first, s.count);
    }
    const rf_choices *c = walk->choices;
    rf_span span = choices_at(walk, g);
    for (size_t row = 0; span.count && row < walk->rows; row++)
        for (size_t k = span.first; k < span.first + span.count; k++)
            walk->a[g->from][row * g->count + c->unstable->places[k]] -=
                (double)c->sides[row * c->pitch + k] *
                c->knobs[row * c->pitch + k];
    return RF_OK;
}

static rf_status forward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    const double *x = rf_walk_values(walk, g->from);
    double *y = rf_walk_values(walk, rf_gate_index(walk, g));
    for (size_t i = 0; i < walk->rows * g->count; i++)
        y[i] = x[i] < 0 ? 0 : x[i];
    return RF_OK;
}

RF_HOT static void follow(double *restrict y, const double *x, const double *a,
                          lines l, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double low = l.below[i] * x[i], high = l.above[i] * x[i] + l.slack[i];
        y[i] = a[i] < 0 ? high : low;
    }
}

static rf_status retrace(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    size_t index = rf_gate_index(walk, g);
    for (size_t row = 0, at = 0; row < walk->rows; row++, at += g->count)
        follow(rf_walk_values(walk, index) + at,
               rf_walk_values(walk, g->from) + at, walk->a[index] + at,
               lines_of(walk, g, row), g->count);
    return RF_OK;
}

const rf_rules rf_relu_rules = {bound, backward, forward, retrace};
