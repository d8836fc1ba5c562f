#include "certify/walk.h"

#include <math.h>
#include <string.h>

#include "certify/rules.h"
#include "core/memory.h"

#define LEAST_SCRATCH ((size_t)32 << 10)

const rf_rules *rf_rules_of(const rf_gate *gate)
{
    static const rf_rules *const rules[] = {
        [RF_GATE_MATRIX] = &rf_matrix_rules,
        [RF_GATE_SCALE] = &rf_scale_rules,
        [RF_GATE_ADD] = &rf_add_rules,
        [RF_GATE_AVERAGE] = &rf_average_rules,
        [RF_GATE_RELU] = &rf_relu_rules,
        [RF_GATE_MAXIMUM] = &rf_maximum_rules,
        [RF_GATE_NORM] = &rf_norm_rules,
    };
    return rules[gate->kind];
}

rf_status rf_walk_init(rf_walk *walk, rf_circuit *circuit, rf_error *err)
{
    size_t rows = circuit->block_rows, longest = circuit->most_cols;
    for (size_t i = 0; i < circuit->count; i++)
        longest = rf_max(longest, circuit->gates[i].count);
    size_t scratch = rf_max(4 * longest, LEAST_SCRATCH);
    *walk = (rf_walk){
        circuit,
        .patches = rf_malloc(circuit->count, sizeof *walk->patches),
        .a = rf_malloc(circuit->count, sizeof *walk->a),
        .constant = rf_malloc(rows, sizeof(double)),
        .least = rf_malloc(rows, sizeof(double)),
        .values = rf_malloc(rows * circuit->values, sizeof(double)),
        .arena = rf_malloc(rows * circuit->values, sizeof(double)),
        .scratch = rf_malloc(scratch, sizeof(double)),
        .scratch_count = scratch,
    };
    return walk->patches && walk->a && walk->constant && walk->least &&
                   walk->values && walk->arena && walk->scratch
               ? RF_OK
               : rf_fail_nomem(err);
}

void rf_walk_clear(rf_walk *walk)
{
    free(walk->patches);
    free(walk->a);
    free(walk->constant);
    free(walk->least);
    free(walk->values);
    free(walk->arena);
    free(walk->scratch);
    *walk = (rf_walk){0};
}

/* ---- Patches ------------------------------------------------------------- */

static rf_patch unite(rf_patch a, rf_patch b)
{
    if (a.height == 0)
        return b;
    size_t top = rf_min(a.top, b.top), left = rf_min(a.left, b.left);
    return (rf_patch){top, left,
                      rf_max(a.top + a.height, b.top + b.height) - top,
                      rf_max(a.left + a.width, b.left + b.width) - left};
}

rf_patch rf_patch_around(rf_patch patch, size_t place, rf_extent e)
{
    size_t pixel = place / e.channels;
    return unite(patch, (rf_patch){pixel / e.width, pixel % e.width, 1, 1});
}

static rf_span field_along(rf_slide slide, size_t first, size_t count,
                           size_t side)
{
    rf_reach start = rf_reach_of(slide, first, side),
             end = rf_reach_of(slide, first + count - 1, side);
    return (rf_span){start.first, end.first + end.count - start.first};
}

/* The pixels of its input that a patch of the gate depends on. */
static rf_patch field_of(const rf_gate *g, rf_patch p)
{
    if (g->kind == RF_GATE_NORM)
        return rf_patch_whole(g->in);
    if (g->kind == RF_GATE_SCALE)
        return p;
    rf_span down = field_along(g->down, p.top, p.height, g->in.height),
            across = field_along(g->across, p.left, p.width, g->in.width);
    return (rf_patch){down.first, across.first, down.count, across.count};
}

void rf_walk_begin(rf_walk *walk, const rf_bounds *bounds,
                   const rf_choices *choices, size_t rows, size_t gate,
                   rf_patch patch)
{
    walk->bounds = bounds;
    walk->choices = choices;
    walk->rows = rows;
    walk->start = gate;
    rf_patch *patches = walk->patches;
    memset(patches, 0, gate * sizeof *patches);
    patches[gate] = patch;
    double *next = walk->arena;
    for (size_t i = gate + 1; i-- > 0;) {
        const rf_gate *g = &walk->circuit->gates[i];
        if (patches[i].height &&
            (choices || gate == rf_circuit_last(walk->circuit)))
            patches[i] = rf_patch_whole(g->out);
        walk->a[i] = next;
        next += rows * rf_walk_width(walk, i);
        if (i > 0 && patches[i].height)
            patches[g->from] = unite(patches[g->from], field_of(g, patches[i]));
        if (g->kind == RF_GATE_ADD && patches[i].height)
            patches[g->with] = unite(patches[g->with], patches[i]);
    }
    memset(walk->arena, 0, (size_t)(next - walk->arena) * sizeof *next);
    memset(walk->constant, 0, rows * sizeof *walk->constant);
}

static void add_value(rf_walk *walk, size_t row, size_t place, double times)
{
    rf_extent e = walk->circuit->gates[walk->start].out;
    size_t pixel = place / e.channels;
    if (place != RF_NO_VALUE)
        rf_walk_at(walk, walk->start, row, pixel / e.width,
                   pixel % e.width)[place % e.channels] += times;
}

void rf_walk_add(rf_walk *walk, size_t row, const rf_atom *atom, double times)
{
    add_value(walk, row, atom->plus, times);
    add_value(walk, row, atom->minus, -times);
    walk->constant[row] += times * atom->offset;
}

bool rf_strip_next(rf_strip *strip, const rf_walk *walk, const rf_gate *gate)
{
    size_t index = rf_gate_index(walk, gate);
    rf_patch p = walk->patches[index];
    if (!strip->a) {
        *strip = (rf_strip){0, p.top, .count = p.width * gate->out.channels,
                            .a = walk->a[index]};
    } else {
        strip->a += strip->count;
        if (++strip->y == p.top + p.height) {
            strip->y = p.top;
            strip->row++;
        }
    }
    strip->first = (strip->y * gate->out.width + p.left) * gate->out.channels;
    return strip->row < walk->rows;
}

/* ---- Backward ------------------------------------------------------------ */

/* The minimum of a . x for x between the two. */
RF_HOT static double least_of(const double *a, const double *lower,
                              const double *upper, size_t count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        double low = lower[i], high = upper[i];
        sum += a[i] * (a[i] < 0 ? high : low);
    }
    return sum;
}

void rf_walk_take_offsets(rf_walk *walk, const rf_gate *gate)
{
    /* The ends of each value's offset, a line of pixels at a time. */
    size_t index = rf_gate_index(walk, gate), channels = gate->out.channels;
    rf_patch p = walk->patches[index];
    size_t count = p.width * channels;
    double *lower = walk->scratch, *upper = lower + count;
    for (size_t y = p.top; !walk->bounds->is_point && y < p.top + p.height;
         y++) {
        const double *slack = walk->bounds->slack + gate->at +
                              (y * gate->out.width + p.left) * channels;
        for (size_t at = 0; at < count; at += channels)
            for (size_t c = 0; c < channels; c++) {
                double bias = gate->bias ? gate->bias[c] : 0;
                lower[at + c] = bias - slack[at + c];
                upper[at + c] = bias + slack[at + c];
            }
        for (size_t row = 0; row < walk->rows; row++)
            walk->constant[row] += least_of(
                rf_walk_at(walk, index, row, y, p.left), lower, upper, count);
    }
}

rf_status rf_walk_run(rf_walk *walk, size_t floor, rf_error *err)
{
    const rf_gate *gates = walk->circuit->gates, *g = &gates[floor];
    for (size_t i = walk->start; i > floor; i--)
        if (walk->patches[i].height)
            RF_TRY(rf_rules_of(&gates[i])->backward(walk, &gates[i], err));

    const rf_bounds *b = walk->bounds;
    memcpy(walk->least, walk->constant, walk->rows * sizeof *walk->least);
    for (rf_strip s = {0}; rf_strip_next(&s, walk, g);)
        walk->least[s.row] += least_of(s.a, b->lower + g->at + s.first,
                                       b->upper + g->at + s.first, s.count);
    if (rf_gate_is_sliced(g))
        RF_TRY(rf_ranks_sum(walk->circuit->team.ranks, walk->least, walk->rows,
                            err));
    for (size_t row = 0; row < walk->rows; row++)
        if (b->overflows || !isfinite(walk->least[row]))
            walk->least[row] = -INFINITY;
    return RF_OK;
}

/* ---- Forward ------------------------------------------------------------- */

void rf_walk_find_corners(rf_walk *walk)
{
    size_t count = walk->circuit->gates[0].count;
    const double *lower = walk->bounds->lower, *upper = walk->bounds->upper;
    for (size_t row = 0; row < walk->rows; row++) {
        const double *a = walk->a[0] + row * count;
        double *x = rf_walk_values(walk, 0) + row * count;
        for (size_t i = 0; i < count; i++) {
            double low = lower[i], high = upper[i];
            x[i] = a[i] < 0 ? high : low;
        }
    }
}

rf_status rf_walk_evaluate(rf_walk *walk, rf_error *err)
{
    const rf_gate *gates = walk->circuit->gates;
    for (size_t i = 1; i < walk->circuit->count; i++)
        RF_TRY(rf_rules_of(&gates[i])->forward(walk, &gates[i], err));
    return RF_OK;
}

rf_status rf_walk_retrace(rf_walk *walk, rf_error *err)
{
    for (size_t i = 1; i <= walk->start; i++) {
        const rf_gate *g = &walk->circuit->gates[i];
        const rf_rules *rules = rf_rules_of(g);
        if (walk->patches[i].height)
            RF_TRY((rules->retrace ? rules->retrace : rules->forward)(walk, g,
                                                                      err));
    }
    return RF_OK;
}
