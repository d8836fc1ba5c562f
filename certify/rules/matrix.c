/* Linear layers and convolutions. */
#include <cblas.h>
#include <math.h>
#include <string.h>

#include "certify/matrices.h"
#include "certify/rules.h"
#include "core/memory.h"

/* Winograd's F(2 x 2, 3 x 3) goes through values up to this many times the
 * taps' absolute sum times the tile's largest input, in this many more steps.
 */
#define WINOGRAD_GROWTH 16
#define WINOGRAD_ROUNDINGS 16

/* Its one window is its whole input. */
static bool is_linear(const rf_gate *g)
{
    return rf_extent_pixels(g->out) == 1 &&
           g->cols == rf_extent_values(g->in) &&
           g->down.padding + g->across.padding == 0;
}

/* Copies a pixel's window out of an input, with zeros for the padding. */
static void unfold(double *window, const double *input, const rf_gate *g,
                   size_t pixel)
{
    rf_reach down = rf_reach_of(g->down, pixel / g->out.width, g->in.height),
             across = rf_reach_of(g->across, pixel % g->out.width, g->in.width);
    size_t channels = g->in.channels;
    if (down.count < g->down.size || across.count < g->across.size)
        memset(window, 0, g->cols * sizeof *window);
    for (size_t i = 0; i < down.count; i++)
        memcpy(
            window + ((down.tap + i) * g->across.size + across.tap) * channels,
            input + ((down.first + i) * g->in.width + across.first) * channels,
            across.count * channels * sizeof *window);
}

/* ---- Intervals ----------------------------------------------------------- */

typedef struct {
    double centre, radius, size;
} sums;

RF_HOT static sums sum_row(const double *w, const double *bulk,
                           const double *centre, const double *radius,
                           size_t count)
{
    double c = 0, r = 0, size = 0;
#pragma omp simd reduction(+ : c, r, size)
    for (size_t i = 0; i < count; i++) {
        c += w[i] * centre[i];
        r += fabs(w[i]) * radius[i];
        size += fabs(bulk[i]) * (fabs(centre[i]) + radius[i]);
    }
    return (sums){c, r, size};
}

/* Leaves in `slack`, for now, the size that each value's rounding goes by. */
static void sum_windows(rf_bounds *b, double *scratch, const double *weights,
                        const rf_gate *g, size_t from)
{
    double *centre = scratch, *radius = centre + g->cols;
    for (size_t pixel = 0, at = g->at; pixel < rf_extent_pixels(g->out);
         pixel++) {
        unfold(centre, b->lower + from, g, pixel);
        unfold(radius, b->upper + from, g, pixel);
        for (size_t i = 0; i < g->cols; i++) {
            double lower = centre[i], upper = radius[i];
            centre[i] = (upper + lower) / 2;
            radius[i] = (upper - lower) / 2;
        }
        for (size_t row = 0; row < g->out.channels; row++, at++) {
            const double *w = weights + row * g->pitch;
            sums s =
                sum_row(w, w + g->pitch - g->cols, centre, radius, g->cols);
            b->lower[at] = s.centre;
            b->upper[at] = s.radius;
            b->slack[at] = s.size;
        }
    }
}

/* What each channel's slack would be, anywhere, under Winograd's method. */
static void allow_for_winograd(double *slack, const rf_bounds *b,
                               const double *weights, const rf_gate *g,
                               size_t from)
{
    size_t channels = g->in.channels;
    double *largest =
        memset(slack + g->out.channels, 0, channels * sizeof *largest);
    for (size_t i = 0; i < rf_extent_values(g->in); i++)
        largest[i % channels] =
            fmax(largest[i % channels],
                 fmax(-b->lower[from + i], b->upper[from + i]));
    for (size_t row = 0; row < g->out.channels; row++) {
        const double *bulk = weights + (row + 1) * g->pitch - g->cols;
        double size = 0;
        for (size_t i = 0; i < g->cols; i++)
            size += fabs(bulk[i]) * largest[i % channels];
        slack[row] = rf_slack_of(
            b, g->roundings - g->cols + channels + WINOGRAD_ROUNDINGS,
            WINOGRAD_GROWTH * size + fabs(g->bias[row]));
    }
}

static rf_status bound(rf_bounds *b, rf_walk *walk, const rf_gate *g,
                       rf_error *err)
{
    const double *weights;
    RF_TRY(rf_matrix_get(&weights, walk->circuit, g, err));
    sum_windows(b, walk->scratch, weights, g, rf_source_at(walk, g));
    double *parts[] = {b->lower, b->upper, b->slack};
    for (size_t i = 0; g->zone == RF_CLOSES_ZONE && i < RF_COUNT(parts); i++)
        RF_TRY(rf_ranks_sum(walk->circuit->team.ranks, parts[i] + g->at,
                            g->count, err));

    double *otherwise = walk->scratch;
    if (g->winograd)
        allow_for_winograd(otherwise, b, weights, g, rf_source_at(walk, g));
    for (size_t at = g->at; at < g->at + g->count;)
        for (size_t c = 0; c < g->out.channels; c++, at++) {
            double slack =
                rf_slack_of(b, g->roundings, b->slack[at] + fabs(g->bias[c]));
            rf_bounds_set(b, at, b->lower[at] + g->bias[c], b->upper[at],
                          g->winograd ? fmax(slack, otherwise[c]) : slack);
        }
    return RF_OK;
}

/* ---- Backward ------------------------------------------------------------ */

/* out (rows, cols) = a (rows, channels) weights, or with `beta` 1 adds that. */
static void multiply(double *out, const double *a, size_t rows,
                     const double *weights, const rf_gate *g, double beta)
{
    int channels = (int)g->out.channels, cols = (int)g->cols,
        pitch = (int)g->pitch;
    if (rows == 1)
        cblas_dgemv(CblasRowMajor, CblasTrans, channels, cols, 1, weights,
                    pitch, a, 1, beta, out, 1);
    else
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)rows, cols,
                    channels, 1, a, channels, weights, pitch, beta, out, cols);
}

RF_HOT static void add_times(double *restrict to, const double *restrict from,
                             double times, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += times * from[i];
}

/* The same, adding, for rows that have only a few coefficients. */
static void pick_rows(double *out, const double *a, size_t rows,
                      const double *weights, const rf_gate *g)
{
    for (size_t row = 0; row < rows; row++, out += g->cols)
        for (size_t c = 0; c < g->out.channels; c++, a++)
            if (*a != 0)
                add_times(out, weights + c * g->pitch, *a, g->cols);
}

/* Adds the coefficients of a window to those of the pixels under it. */
static void fold(const rf_walk *walk, const rf_gate *g, const double *window,
                 size_t index)
{
    rf_patch p = walk->patches[rf_gate_index(walk, g)];
    size_t row = index / (p.height * p.width), channels = g->in.channels;
    rf_reach down = rf_reach_of(g->down, p.top + index / p.width % p.height,
                                g->in.height),
             across =
                 rf_reach_of(g->across, p.left + index % p.width, g->in.width);
    for (size_t i = 0; i < down.count; i++) {
        double *restrict to =
            rf_walk_at(walk, g->from, row, down.first + i, across.first);
        const double *from =
            window + ((down.tap + i) * g->across.size + across.tap) * channels;
        for (size_t j = 0; j < across.count * channels; j++)
            to[j] += from[j];
    }
}

static void convolve_backward(const rf_walk *walk, const rf_gate *g,
                              const double *weights)
{
    size_t index = rf_gate_index(walk, g), channels = g->out.channels,
           windows = walk->rows * rf_walk_width(walk, index) / channels,
           most = walk->scratch_count / g->cols;
    for (size_t first = 0; first < windows; first += most) {
        size_t count = rf_min(most, windows - first);
        multiply(walk->scratch, walk->a[index] + first * channels, count,
                 weights, g, 0);
        for (size_t i = 0; i < count; i++)
            fold(walk, g, walk->scratch + i * g->cols, first + i);
    }
}

/* Within a zone, the ranks' constants and products are parts of a sum. What
 * they all had before is the leader's part alone. */
static rf_status backward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    const rf_collectives *ranks = walk->circuit->team.ranks;
    const double *weights, *a = walk->a[rf_gate_index(walk, g)];
    double *out = walk->a[g->from];
    RF_TRY(rf_matrix_get(&weights, walk->circuit, g, err));
    rf_walk_take_offsets(walk, g);
    if (g->zone == RF_CLOSES_ZONE && ranks->rank != RF_LEADER)
        memset(walk->constant, 0, walk->rows * sizeof *walk->constant);
    if (g->zone == RF_OPENS_ZONE && ranks->rank != RF_LEADER)
        memset(out, 0, walk->rows * g->cols * sizeof *out);

    if (!is_linear(g))
        convolve_backward(walk, g, weights);
    else if (rf_gate_index(walk, g) == walk->start)
        pick_rows(out, a, walk->rows, weights, g);
    else
        multiply(out, a, walk->rows, weights, g, 1);

    if (g->zone != RF_OPENS_ZONE)
        return RF_OK;
    RF_TRY(rf_ranks_sum(ranks, out, walk->rows * g->cols, err));
    return rf_ranks_sum(ranks, walk->constant, walk->rows, err);
}

/* ---- Forward ------------------------------------------------------------- */

static void apply(double *out, const double *windows, size_t count,
                  const double *weights, const rf_gate *g)
{
    int channels = (int)g->out.channels, cols = (int)g->cols,
        pitch = (int)g->pitch;
    if (count == 1)
        cblas_dgemv(CblasRowMajor, CblasNoTrans, channels, cols, 1, weights,
                    pitch, windows, 1, 0, out, 1);
    else
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)count,
                    channels, cols, 1, windows, cols, weights, pitch, 0, out,
                    channels);
}

static rf_status forward(rf_walk *walk, const rf_gate *g, rf_error *err)
{
    const double *weights, *x = rf_walk_values(walk, g->from);
    double *y = rf_walk_values(walk, rf_gate_index(walk, g));
    RF_TRY(rf_matrix_get(&weights, walk->circuit, g, err));
    size_t pixels = rf_extent_pixels(g->out), windows = walk->rows * pixels,
           most = is_linear(g) ? windows : walk->scratch_count / g->cols;
    for (size_t first = 0; first < windows; first += most) {
        size_t count = rf_min(most, windows - first);
        for (size_t i = 0; !is_linear(g) && i < count; i++)
            unfold(walk->scratch + i * g->cols,
                   x + (first + i) / pixels * rf_extent_values(g->in), g,
                   (first + i) % pixels);
        apply(y + first * g->out.channels, is_linear(g) ? x : walk->scratch,
              count, weights, g);
    }
    if (g->zone == RF_CLOSES_ZONE)
        RF_TRY(rf_ranks_sum(walk->circuit->team.ranks, y, walk->rows * g->count,
                            err));
    for (size_t i = 0; i < windows; i++)
        add_times(y + i * g->out.channels, g->bias, 1, g->out.channels);
    return RF_OK;
}

const rf_rules rf_matrix_rules = {bound, backward, forward};
