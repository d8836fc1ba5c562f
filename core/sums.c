#include "core/sums.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "core/memory.h"

#define INLINE static inline __attribute__((always_inline))

/* Rows go four at a time, which share the loads of the weights. */
#define BAND ((size_t)4)
#define EACH_ROW(r) \
    _Pragma("GCC unroll 4") for (size_t r = 0; (r) < BAND; (r)++)

/* Vectors stay behind pointers, as their size is no part of the base ABI. */
#define LANES ((size_t)4)
typedef double vec __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t bits __attribute__((vector_size(32), aligned(8), may_alias));

typedef struct {
    bool weighted, sized;
} form;

typedef struct {
    const float *rows[BAND];
    vec sum[BAND], size[BAND];
} band;

/* A band that passes the last row repeats it. */
INLINE void find_rows(const float **rows, const rf_operand *x, size_t first,
                      size_t count)
{
    EACH_ROW (r)
        rows[r] = x->values + rf_min(first + r, count - 1) * x->pitch;
}

/* Takes in the columns from `at` on, less the first `taken` of them. */
INLINE void add_lanes(band *b, rf_sums w, size_t at, size_t taken, form f)
{
    static const double fresh[2 * LANES] = {0, 0, 0, 0, 1, 1, 1, 1};
    EACH_ROW (r) {
        const float *p = b->rows[r] + at;
        vec x = {p[0], p[1], p[2], p[3]};
        if (taken)
            x *= *(const vec *)(fresh + LANES - taken);
        vec size = (vec)((bits)x & INT64_MAX);
        if (f.weighted)
            x *= *(const vec *)(w.sum + at);
        if (f.weighted && f.sized)
            size *= *(const vec *)(w.size + at);
        b->sum[r] += x;
        if (f.sized)
            b->size[r] += size;
    }
}

INLINE void add_totals(double *out, const vec *of, size_t rows)
{
    vec low = __builtin_shufflevector(of[0], of[1], 0, 4, 2, 6) +
              __builtin_shufflevector(of[0], of[1], 1, 5, 3, 7),
        high = __builtin_shufflevector(of[2], of[3], 0, 4, 2, 6) +
               __builtin_shufflevector(of[2], of[3], 1, 5, 3, 7),
        totals = __builtin_shufflevector(low, high, 0, 1, 4, 5) +
                 __builtin_shufflevector(low, high, 2, 3, 6, 7);
    if (rows >= BAND)
        *(vec *)out += totals;
    else
        for (size_t r = 0; r < rows; r++)
            out[r] += totals[r];
}

INLINE void along(rf_sums out, const rf_operand *x, rf_sums w, form f)
{
    size_t rest = x->cols % LANES;
    for (size_t i = 0; i < x->rows; i += BAND) {
        band b;
        find_rows(b.rows, x, i, x->rows);
        EACH_ROW (r)
            b.sum[r] = b.size[r] = (vec){0};
        for (size_t at = 0; at < x->cols - rest; at += LANES)
            add_lanes(&b, w, at, 0, f);
        if (rest)
            add_lanes(&b, w, x->cols - LANES, LANES - rest, f);
        add_totals(out.sum + i, b.sum, x->rows - i);
        if (f.sized)
            add_totals(out.size + i, b.size, x->rows - i);
    }
}

INLINE void across(double *restrict sum, double *restrict size,
                   const rf_operand *x, rf_sums w, bool sized)
{
    for (size_t j = 0; j < x->cols; j += BAND) {
        const float *rows[BAND];
        double by[BAND], by_size[BAND];
        find_rows(rows, x, j, x->cols);
        EACH_ROW (r) {
            bool past = j + r >= x->cols;
            by[r] = past ? 0 : w.sum ? w.sum[j + r] : 1;
            by_size[r] = past ? 0 : w.size ? w.size[j + r] : 1;
        }
        for (size_t i = 0; i < x->rows; i++)
            EACH_ROW (r) {
                sum[i] += by[r] * rows[r][i];
                if (sized)
                    size[i] += by_size[r] * fabs((double)rows[r][i]);
            }
    }
}

/* For rows shorter than a vector. */
static void one_by_one(rf_sums out, const rf_operand *x, rf_sums w)
{
    for (size_t i = 0; i < x->rows; i++)
        for (size_t j = 0; j < x->cols; j++) {
            double value = x->values[i * x->pitch + j];
            out.sum[i] += value * (w.sum ? w.sum[j] : 1);
            if (out.size)
                out.size[i] += fabs(value) * (w.size ? w.size[j] : 1);
        }
}

INLINE void add(rf_sums out, const rf_operand *x, rf_sums w)
{
    if (x->transposed && out.size)
        across(out.sum, out.size, x, w, true);
    else if (x->transposed)
        across(out.sum, NULL, x, w, false);
    else if (x->cols < LANES)
        one_by_one(out, x, w);
    else if (w.sum && out.size)
        along(out, x, w, (form){true, true});
    else if (w.sum)
        along(out, x, w, (form){true, false});
    else if (out.size)
        along(out, x, w, (form){false, true});
    else
        along(out, x, w, (form){false, false});
}

#ifdef __x86_64__
__attribute__((target("avx2,fma"))) static void
add_with_avx2(rf_sums out, const rf_operand *x, rf_sums w)
{
    add(out, x, w);
}
#endif

void rf_sums_add(rf_sums out, rf_operand x, rf_sums weights)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        add_with_avx2(out, &x, weights);
        return;
    }
#endif
    add(out, &x, weights);
}

void rf_sums_set(rf_sums out, rf_operand x, rf_sums weights)
{
    memset(out.sum, 0, x.rows * sizeof *out.sum);
    if (out.size)
        memset(out.size, 0, x.rows * sizeof *out.size);
    rf_sums_add(out, x, weights);
}
