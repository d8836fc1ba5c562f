#include "certify/bounds.h"

#include <math.h>
#include <string.h>

#include "certify/rules.h"
#include "certify/tune.h"
#include "core/memory.h"

rf_status rf_bounds_init(rf_bounds *bounds, const rf_circuit *circuit,
                         bool rounds, rf_error *err)
{
    size_t n = circuit->values;
    double *room = rf_malloc(n, 5 * sizeof(double) + 2 * sizeof(uint32_t));
    if (!room)
        return rf_fail_nomem(err);
    *bounds = (rf_bounds){rounds,
                          .lower = room,
                          room + n,
                          room + 2 * n,
                          room + 3 * n,
                          room + 4 * n,
                          (uint32_t *)(room + 5 * n)};
    return RF_OK;
}

void rf_bounds_clear(rf_bounds *bounds)
{
    free(bounds->lower);
    *bounds = (rf_bounds){0};
}

float rf_float_below(double x)
{
    float near = (float)x;
    return near > x ? nextafterf(near, -INFINITY) : near;
}

float rf_float_above(double x)
{
    return -rf_float_below(-x);
}

size_t rf_bounds_save(float *out, const rf_bounds *bounds,
                      const rf_circuit *circuit)
{
    size_t count = 0;
    for (const rf_gate *g = circuit->gates; g < circuit->gates + circuit->count;
         g++)
        for (size_t at = g->at; g->tighten && at < g->at + g->count;
             at++, count += 2)
            if (out) {
                out[count] = rf_float_below(bounds->lower[at]);
                out[count + 1] = rf_float_above(bounds->upper[at]);
            }
    return count;
}

static void intersect(rf_bounds *b, size_t at, double lower, double upper)
{
    b->lower[at] = lower > b->lower[at] ? lower : b->lower[at];
    b->upper[at] = upper < b->upper[at] ? upper : b->upper[at];
}

/* ---- One gate, by walks -------------------------------------------------- */

/* Each row is a value, for its lower bound, or its negative, for its upper. */
typedef struct {
    rf_bounds *bounds;
    const rf_bounding *how;
    size_t gate, block_rows;
    rf_atom *atoms; /* by row */
    size_t rows;
    double *least;        /* by row */
    rf_unstable unstable; /* if the walks are tuned */
} tightening;

static size_t place_of(rf_atom atom)
{
    return atom.plus == RF_NO_VALUE ? atom.minus : atom.plus;
}

static rf_status tune_block(const tightening *t, rf_walk *walk, rf_span rows,
                            rf_error *err)
{
    rf_tuner tuner = {0};
    rf_status st = rf_tuner_init(&tuner, &t->unstable, rows.count, 1, err);
    for (size_t i = 0; st == RF_OK && i < rows.count; i++)
        rf_tuner_start(&tuner, i, (rf_clause){&t->atoms[rows.first + i], 1},
                       t->bounds, walk->circuit);
    if (st == RF_OK)
        st = rf_tune(&tuner, walk, t->bounds, t->gate, err);
    if (st == RF_OK)
        memcpy(t->least + rows.first, tuner.least,
               rows.count * sizeof *t->least);
    rf_tuner_clear(&tuner);
    return st;
}

static rf_status walk_block(void *context, size_t block, size_t worker,
                            rf_error *err)
{
    const tightening *t = context;
    rf_walk *walk = &t->how->walks[worker];
    size_t first = block * t->block_rows,
           rows = rf_min(t->block_rows, t->rows - first);
    if (t->unstable.first)
        return tune_block(t, walk, (rf_span){first, rows}, err);
    rf_patch patch = {0};
    for (size_t i = 0; i < rows; i++)
        patch = rf_patch_around(patch, place_of(t->atoms[first + i]),
                                walk->circuit->gates[t->gate].out);
    rf_walk_begin(walk, t->bounds, NULL, rows, t->gate, patch);
    for (size_t i = 0; i < rows; i++)
        rf_walk_add(walk, i, &t->atoms[first + i], 1);
    RF_TRY(rf_walk_run(walk, 0, err));
    memcpy(t->least + first, walk->least, rows * sizeof *t->least);
    return RF_OK;
}

/* Walks the upper bounds, or else the lower, of the values that need it. */
static rf_status walk_side(tightening *t, const rf_gate *g, bool upper,
                           rf_error *err)
{
    rf_bounds *b = t->bounds;
    bool plain = t->how->effort == RF_BY_PLAIN_WALKS;
    t->rows = 0;
    for (size_t i = 0; i < g->count; i++)
        if (plain || g->tighten == RF_TIGHTEN_ALL ||
            (b->lower[g->at + i] < 0 && b->upper[g->at + i] > 0))
            t->atoms[t->rows++] =
                upper ? (rf_atom){RF_NO_VALUE, i} : (rf_atom){i, RF_NO_VALUE};
    RF_TRY(rf_team_run(t->how->team,
                       &(rf_blocks){rf_ceil_div(t->rows, t->block_rows),
                                    walk_block, t, t->least,
                                    t->block_rows * sizeof *t->least, t->gate},
                       err));
    for (size_t row = 0; row < t->rows; row++) {
        size_t at = g->at + place_of(t->atoms[row]);
        if (plain && upper)
            rf_bounds_set(b, at, 0, INFINITY, b->slack[at]);
        intersect(b, at, upper ? -INFINITY : t->least[row],
                  upper ? -t->least[row] : INFINITY);
    }
    return RF_OK;
}

/* A ReLU that its upper bound shows to be dead needs no lower one. */
static rf_status walk_targets(tightening *t, const rf_gate *g, rf_error *err)
{
    RF_TRY(walk_side(t, g, true, err));
    return walk_side(t, g, false, err);
}

static rf_status tighten(rf_bounds *b, const rf_bounding *how, size_t gate,
                         rf_error *err)
{
    const rf_circuit *c = how->walks->circuit;
    const rf_gate *g = &c->gates[gate];
    tightening t = {b,
                    how,
                    gate,
                    c->block_rows,
                    rf_malloc(g->count, sizeof(rf_atom)),
                    .least = rf_calloc(rf_round_up(g->count, c->block_rows),
                                       sizeof(double))};
    rf_status st =
        t.atoms && t.least ? walk_targets(&t, g, err) : rf_fail_nomem(err);
    if (st == RF_OK && how->effort == RF_BY_TUNED_WALKS &&
        rf_extent_pixels(g->out) == 1) {
        st = rf_unstable_find(&t.unstable, b, c, gate, err);
        if (st == RF_OK)
            st = walk_targets(&t, g, err);
    }
    rf_unstable_clear(&t.unstable);
    free(t.atoms);
    free(t.least);
    return st;
}

/* ---- All of them --------------------------------------------------------- */

static bool overflows(const rf_bounds *b, const rf_gate *g)
{
    bool within = true;
    for (size_t at = g->at; at < g->at + g->count; at++)
        within &= b->lower[at] > -FLT_MAX / 2 && b->upper[at] < FLT_MAX / 2;
    return !within;
}

rf_status rf_bounds_find(rf_bounds *bounds, const rf_bounding *how,
                         rf_error *err)
{
    const rf_circuit *c = how->walks->circuit;
    const float *known = how->known;
    bool late = how->effort == RF_BY_INTERVALS;
    bounds->is_point = bounds->overflows = false;
    for (size_t i = 1; i < c->count; i++) {
        const rf_gate *g = &c->gates[i];
        RF_TRY(rf_rules_of(g)->bound(bounds, how->walks, g, err));
        for (size_t j = 0; known && g->tighten && j < g->count; j++, known += 2)
            intersect(bounds, g->at + j, known[0], known[1]);
        if (g->tighten && !late)
            RF_TRY(rf_team_is_late(&late, how->team, how->deadline_s, err));
        if (g->tighten && !late)
            RF_TRY(tighten(bounds, how, i, err));
        double any = bounds->overflows || overflows(bounds, g);
        if (g->zone == RF_OPENS_ZONE)
            RF_TRY(rf_ranks_maximum(c->team.ranks, &any, 1, err));
        bounds->overflows = any > 0;
    }
    return RF_OK;
}

rf_status rf_bounds_pin(rf_bounds *bounds, rf_walk *walk, rf_error *err)
{
    const rf_circuit *c = walk->circuit;
    bounds->is_point = true;
    bounds->overflows = false;
    for (size_t i = 0; i < c->count; i++) {
        const rf_gate *g = &c->gates[i];
        memcpy(bounds->lower + g->at, rf_walk_values(walk, i),
               g->count * sizeof(double));
        memcpy(bounds->upper + g->at, rf_walk_values(walk, i),
               g->count * sizeof(double));
        if (i > 0 && rf_rules_of(g)->retrace)
            RF_TRY(rf_rules_of(g)->bound(bounds, walk, g, err));
    }
    return RF_OK;
}
