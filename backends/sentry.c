#include "backends/sentry.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"

/* A product that adds to c keeps the old one for another attempt. Where the
 * back end can go by bands of rows, it keeps no more than this. */
#define MOST_KEPT_FLOATS ((size_t)1 << 20)

void rf_sentry_confirm(rf_sentry *sentry, const char *name)
{
    if (sentry->confirmed++ == 0)
        snprintf(sentry->first, sizeof sentry->first, "%s", name);
}

void rf_sentry_rest(rf_sentry *sentry)
{
    for (size_t i = 0; i < RF_SENTRY_SPARES; i++)
        free(atomic_exchange(&sentry->spares[i], NULL));
}

static bool suits_a_spare(size_t floats)
{
    return floats > MOST_KEPT_FLOATS / 8 && floats <= MOST_KEPT_FLOATS;
}

static float *borrow(rf_sentry *sentry, size_t floats)
{
    if (!suits_a_spare(floats))
        return rf_malloc(floats, sizeof(float));
    float *room = NULL;
    for (size_t i = 0; !room && i < RF_SENTRY_SPARES; i++)
        room = atomic_exchange(&sentry->spares[i], NULL);
    return room ? room : rf_malloc(MOST_KEPT_FLOATS, sizeof(float));
}

static void give_back(rf_sentry *sentry, float *room, size_t floats)
{
    for (size_t i = 0; room && suits_a_spare(floats) && i < RF_SENTRY_SPARES;
         i++)
        room = atomic_exchange(&sentry->spares[i], room);
    free(room);
}

rf_fault_counts rf_sentry_collect(rf_sentry *sentry)
{
    rf_sentry_rest(sentry);
    rf_fault_counts counts = {atomic_exchange(&sentry->checks, 0),
                              atomic_exchange(&sentry->suspects, 0),
                              atomic_exchange(&sentry->confirmed, 0)};
    if (counts.confirmed)
        memcpy(counts.first, sentry->first, sizeof counts.first);
    return counts;
}

/* ---- Making a product ---------------------------------------------------- */

static size_t a_floats(const rf_product *p)
{
    return p->transpose_a ? (p->k - 1) * p->lda + p->m
                          : (p->m - 1) * p->lda + p->k;
}

static rf_status make_a(const rf_backend *backend, const rf_product *p,
                        rf_error *err)
{
    if (!p->unscaled)
        return RF_OK;
    float *a = backend->host_of(p->a);
    for (size_t row = 0; row < p->k; row++)
        for (size_t at = row * p->lda; at < row * p->lda + p->m; at++)
            a[at] = p->scales[row] * p->unscaled[at];
    return backend->push(backend, (rf_buffer *)p->a, a_floats(p), err);
}

static rf_status compute(const rf_backend *backend, rf_product *jobs,
                         size_t count, rf_error *err)
{
    for (const rf_product *p = jobs; p < jobs + count; p++)
        RF_TRY(make_a(backend, p, err));
    RF_TRY(backend->multiply(backend, jobs, count, err));
    for (const rf_product *p = jobs; p < jobs + count; p++)
        RF_TRY(backend->pull(backend, p->c, p->m * p->n, err));
    return RF_OK;
}

/* ---- Checking one -------------------------------------------------------- */

typedef struct {
    const rf_backend *backend;
    rf_product *product; /* the whole, and later each band of it */
    rf_sums of_b;        /* (k), with every scale in them */
    rf_tolerance tolerance;

    rf_sums expected; /* by row */
    double *actual;
    float *old; /* c as it was, if it is added to */
    size_t old_floats;
    rf_finding finding;
} audit;

static rf_operand operand(const float *values, size_t rows, size_t cols,
                          size_t pitch, bool transposed)
{
    return (rf_operand){values, rows, cols, pitch, transposed};
}

static rf_operand c_of(const audit *a)
{
    const rf_product *p = a->product;
    return rf_operand_of(a->backend->host_of(p->c), p->m, p->n);
}

static rf_status open_audit(audit *a, size_t rows, rf_error *err)
{
    const rf_product *p = a->product;
    double *room = rf_malloc(2 * p->k + 3 * rows, sizeof *room);
    a->of_b.sum = room;
    a->old_floats = p->beta != 0 ? rows * p->n : 0;
    a->old = borrow(a->backend->sentry, a->old_floats);
    if (!room || !a->old)
        return rf_fail_nomem(err);
    a->of_b.size = room + p->k;
    a->expected = (rf_sums){room + 2 * p->k, room + 2 * p->k + rows};
    a->actual = a->expected.size + rows;
    return RF_OK;
}

static void close_audit(audit *a)
{
    free(a->of_b.sum);
    give_back(a->backend->sentry, a->old, a->old_floats);
}

static void sum_b(audit *a)
{
    const rf_product *p = a->product;
    rf_sums_set(
        a->of_b,
        operand(a->backend->host_of(p->b), p->k, p->n, p->ldb, p->transpose_b),
        (rf_sums){0});
    rf_tolerance *t = &a->tolerance;
    *t = rf_tolerance_of((rf_sides){p->m, p->n, p->k},
                         a->backend->sentry->input_error);
    t->floor *= fmax(1, fabsf(p->alpha));
    t->most *= fmin(1, fabsf(p->alpha));
    for (size_t i = 0; i < p->k; i++) {
        double scale = (double)p->alpha * (p->unscaled ? p->scales[i] : 1);
        /* A value of a may underflow, and b be large. */
        t->floor += FLT_MIN * fabs(p->alpha * a->of_b.size[i]);
        a->of_b.sum[i] *= scale;
        a->of_b.size[i] *= fabs(scale);
    }
}

static void expect(const audit *a)
{
    const rf_product *p = a->product;
    rf_operand left =
        operand(p->unscaled ? p->unscaled : a->backend->host_of(p->a), p->m,
                p->k, p->lda, p->transpose_a);
    if (p->beta == 0) {
        rf_sums_set(a->expected, left, a->of_b);
        return;
    }
    rf_sums_set(a->expected, rf_operand_of(a->old, p->m, p->n), (rf_sums){0});
    for (size_t i = 0; i < p->m; i++) {
        a->expected.sum[i] *= p->beta;
        a->expected.size[i] *= fabsf(p->beta);
    }
    rf_sums_add(a->expected, left, a->of_b);
}

static void keep_c(const audit *a)
{
    rf_operand c = c_of(a);
    if (a->product->beta != 0)
        memcpy(a->old, c.values, c.rows * c.cols * sizeof *a->old);
}

static void inspect(audit *a)
{
    expect(a);
    rf_sums_set((rf_sums){a->actual}, c_of(a), (rf_sums){0});
    a->finding =
        rf_judge_rows(a->actual, a->expected, a->product->m, &a->tolerance);
}

static rf_attempt attempt_of(const audit *a)
{
    rf_operand c = c_of(a);
    return (rf_attempt){a->finding,
                        rf_digest_floats(0, c.values, c.rows * c.cols)};
}

/* The sums are taken anew too, as the fault may have been in them. */
static rf_status try_again(rf_attempt *out, void *context, rf_error *err)
{
    audit *a = context;
    const rf_backend *backend = a->backend;
    rf_product *p = a->product;
    if (p->beta != 0) {
        memcpy(backend->host_of(p->c), a->old, p->m * p->n * sizeof *a->old);
        RF_TRY(backend->push(backend, p->c, p->m * p->n, err));
    }
    RF_TRY(compute(backend, p, 1, err));
    sum_b(a);
    inspect(a);
    *out = attempt_of(a);
    return RF_OK;
}

static rf_status conclude(audit *a, rf_error *err)
{
    rf_sentry *sentry = a->backend->sentry;
    sentry->checks++;
    if (a->finding == RF_CLEAN)
        return RF_OK;
    sentry->suspects++;
    bool faulty;
    rf_status st =
        rf_repeat_until_sure(&faulty, attempt_of(a), try_again, a, err);
    if (faulty)
        rf_sentry_confirm(sentry, a->product->name);
    return st == RF_EFAULT
               ? rf_fail_in(err, st, "tensor '%s'", a->product->name)
               : st;
}

/* ---- Where threads may call the back end: each product by bands ---------- */

static rf_status audit_band(audit *a, const rf_product *whole, size_t first,
                            rf_error *err)
{
    const rf_backend *backend = a->backend;
    rf_product *p = a->product;
    size_t a_at = p->transpose_a ? first : first * p->lda;
    rf_array left = {0}, result = {0};
    rf_status st = rf_array_init(
        &left, backend, backend->host_of(whole->a) + a_at, a_floats(p), err);
    if (st == RF_OK)
        st = rf_array_init(&result, backend,
                           backend->host_of(whole->c) + first * p->n,
                           p->m * p->n, err);
    p->a = left.buffer;
    p->c = result.buffer;
    p->unscaled = whole->unscaled ? whole->unscaled + a_at : NULL;
    if (st == RF_OK)
        st = backend->push(backend, left.buffer, a_floats(p), err);
    if (st == RF_OK)
        st = backend->push(backend, result.buffer, p->m * p->n, err);
    if (st == RF_OK) {
        keep_c(a);
        st = compute(backend, p, 1, err);
    }
    if (st == RF_OK) {
        inspect(a);
        st = conclude(a, err);
    }
    rf_array_clear(&left, backend);
    rf_array_clear(&result, backend);
    return st;
}

static size_t band_rows(const rf_sentry *sentry, const rf_product *p)
{
    size_t rows = rf_rows_at_once(sentry->policy, (rf_sides){p->m, p->n, p->k});
    if (p->beta != 0)
        rows = rf_min(rows, rf_max(MOST_KEPT_FLOATS / p->n, 1));
    return rf_ceil_div(p->m, rf_max(rf_ceil_div(p->m, rf_max(rows, 1)), 1));
}

static rf_status audit_by_bands(void *audits, size_t job, size_t worker,
                                rf_error *err)
{
    const audit *given = (audit *)audits + job;
    const rf_product *whole = given->product;
    if (whole->m == 0)
        return RF_OK;
    rf_backend alone = *given->backend;
    alone.pool = NULL;
    rf_product band = *whole;
    audit a = {&alone, &band};
    size_t rows = band_rows(alone.sentry, whole);
    rf_status st = open_audit(&a, rows, err);
    if (st == RF_OK)
        sum_b(&a);
    for (size_t first = 0; st == RF_OK && first < whole->m; first += rows) {
        band.m = rf_min(rows, whole->m - first);
        st = audit_band(&a, whole, first, err);
    }
    close_audit(&a);
    return st == RF_OK ? alone.push(&alone, whole->c, whole->m * whole->n, err)
                       : st;
}

/* ---- Elsewhere: the whole batch at once ---------------------------------- */

static rf_status prepare_whole(void *audits, size_t job, size_t worker,
                               rf_error *err)
{
    audit *a = (audit *)audits + job;
    RF_TRY(open_audit(a, a->product->m, err));
    sum_b(a);
    keep_c(a);
    return RF_OK;
}

static rf_status inspect_whole(void *audits, size_t job, size_t worker,
                               rf_error *err)
{
    inspect((audit *)audits + job);
    return RF_OK;
}

static rf_status audit_batch(audit *audits, const rf_backend *backend,
                             rf_product *jobs, size_t count, rf_error *err)
{
    RF_TRY(rf_pool_run(backend->pool, count, prepare_whole, audits, err));
    RF_TRY(compute(backend, jobs, count, err));
    RF_TRY(rf_pool_run(backend->pool, count, inspect_whole, audits, err));
    for (size_t i = 0; i < count; i++)
        RF_TRY(conclude(&audits[i], err));
    return RF_OK;
}

rf_status rf_multiply(const rf_backend *backend, rf_product *jobs, size_t count,
                      rf_error *err)
{
    if (!backend->sentry)
        return compute(backend, jobs, count, err);
    audit *audits = rf_malloc(count, sizeof *audits);
    if (!audits)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < count; i++)
        audits[i] = (audit){backend, &jobs[i]};
    rf_status st =
        backend->reentrant
            ? rf_pool_run(backend->pool, count, audit_by_bands, audits, err)
            : audit_batch(audits, backend, jobs, count, err);
    for (size_t i = 0; i < count; i++)
        close_audit(&audits[i]);
    free(audits);
    return st;
}
