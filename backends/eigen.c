/* LAPACK reduces the Gram matrix to a tridiagonal one, whose eigenvalues are
 * cheap. The vectors cost more than the reduction, so a job that defers them
 * pays later for only those that are wanted. Matrices are column-major here. */
#include "backends/eigen.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

#include "backends/host_buffer.h"
#include "core/memory.h"

/* How much of the longer side is widened to float64 at a time. */
#define STRIP 256

/* Inverse iteration wins for up to this part of the spectrum. It is trusted
 * only with eigenvalues that are this share of the largest apart. */
#define FEW_DIVISOR 3
#define LEAST_GAP 1e-9

/* Four vectors of the matrix's side, and then its reflectors, packed. */
struct rf_reduction {
    size_t side;
    double values[];
};
enum { DIAGONAL, OFF_DIAGONAL, TAU, EIGENVALUES, REFLECTORS };

static double *part_of(rf_reduction *r, size_t which)
{
    return r->values + which * r->side;
}

typedef struct {
    int n, work_count, iwork_count;
    double *square; /* (n, n) */
    double *work;
    lapack_int *iwork;
} desk;

static rf_status open_desk(desk *d, size_t n, size_t work_count, rf_error *err)
{
    work_count += STRIP * n + 8192; /* for LAPACK to work in blocks */
    size_t iwork_count = 3 + 5 * n;
    *d = (desk){(int)n,
                (int)work_count,
                (int)iwork_count,
                rf_malloc(n * n, sizeof *d->square),
                rf_malloc(work_count, sizeof *d->work),
                rf_malloc(iwork_count, sizeof *d->iwork)};
    return d->square && d->work && d->iwork ? RF_OK : rf_fail_nomem(err);
}

static void close_desk(desk *d)
{
    free(d->square);
    free(d->work);
    free(d->iwork);
}

static rf_status check(lapack_int info, const char *routine,
                       const rf_gram_svd *job, rf_error *err)
{
    return info == 0 ? RF_OK
                     : rf_fail(err, RF_ENUMERIC,
                               "tensor '%s': LAPACK's %s failed with info %d",
                               job->name, routine, info);
}

/* Adds up the lower triangle of the Gram matrix g (n, n), using `strip`
 * (n * STRIP) so that no float64 copy of the layer is ever held. */
static void accumulate_gram(double *g, double *strip, const rf_gram_svd *job)
{
    bool tall = job->rows > job->cols;
    size_t n = rf_min(job->rows, job->cols), m = rf_max(job->rows, job->cols);
    for (size_t start = 0; start < m; start += STRIP) {
        size_t k = rf_min(STRIP, m - start);
        size_t rows = tall ? k : n, cols = tall ? n : k;
        const float *a = job->a->values + (tall ? start * n : start);
        for (size_t i = 0; i < rows; i++)
            for (size_t j = 0; j < cols; j++)
                strip[i * cols + j] = a[i * job->cols + j];
        cblas_dsyrk(CblasColMajor, CblasLower, tall ? CblasNoTrans : CblasTrans,
                    (int)n, (int)k, 1, strip, (int)cols, start ? 1 : 0, g,
                    (int)n);
    }
}

/* LAPACK's order ascends, so both of these start from the far end. */
static void give_values(const rf_gram_svd *job, const double *end)
{
    for (size_t i = 0; i < job->count; i++)
        job->values[i] = sqrt(fmax(*--end, 0));
}

static void give_vectors(const rf_gram_svd *job, const double *end, size_t n)
{
    for (size_t i = 0; i < job->count; i++) {
        end -= n;
        for (size_t j = 0; j < n; j++)
            job->vectors->values[i * n + j] = (float)end[j];
    }
}

static rf_status solve_whole(const desk *d, const rf_gram_svd *job,
                             rf_error *err)
{
    size_t n = (size_t)d->n;
    RF_TRY(check(LAPACKE_dsyevd_work(LAPACK_COL_MAJOR, 'V', 'L', d->n,
                                     d->square, d->n, d->work, d->work + n,
                                     d->work_count - d->n, d->iwork,
                                     d->iwork_count),
                 "dsyevd", job, err));
    give_values(job, d->work + n);
    give_vectors(job, d->square + n * n, n);
    return RF_OK;
}

/* The Gram matrix is Q T Q^T, with T the tridiagonal one. The least workspace
 * makes LAPACK apply the reflectors one by one, which suits a vector. */
static rf_status answer_probe(const desk *d, const rf_gram_svd *job,
                              rf_error *err)
{
    rf_reduction *r = *job->reduction;
    const double *diagonal = part_of(r, DIAGONAL),
                 *beside = part_of(r, OFF_DIAGONAL);
    size_t n = r->side;
    double *x = memcpy(d->work, job->probe, n * sizeof *x);
    RF_TRY(check(LAPACKE_dormtr_work(LAPACK_COL_MAJOR, 'L', 'L', 'T', d->n, 1,
                                     d->square, d->n, part_of(r, TAU), x, d->n,
                                     x + n, 1),
                 "dormtr", job, err));
    for (size_t i = 0; i < n; i++)
        job->echo[i] = diagonal[i] * x[i] + (i ? beside[i - 1] * x[i - 1] : 0) +
                       (i + 1 < n ? beside[i] * x[i + 1] : 0);
    return check(LAPACKE_dormtr_work(LAPACK_COL_MAJOR, 'L', 'L', 'N', d->n, 1,
                                     d->square, d->n, part_of(r, TAU),
                                     job->echo, d->n, x, 1),
                 "dormtr", job, err);
}

static rf_status reduce(const desk *d, const rf_gram_svd *job, rf_error *err)
{
    size_t n = (size_t)d->n, count = REFLECTORS * n + n * (n + 1) / 2;
    rf_reduction *r = rf_malloc(1, sizeof *r + count * sizeof *r->values);
    if (!r)
        return rf_fail_nomem(err);
    *job->reduction = r;
    r->side = n;
    RF_TRY(check(LAPACKE_dsytrd_work(LAPACK_COL_MAJOR, 'L', d->n, d->square,
                                     d->n, part_of(r, DIAGONAL),
                                     part_of(r, OFF_DIAGONAL), part_of(r, TAU),
                                     d->work, d->work_count),
                 "dsytrd", job, err));
    LAPACKE_dtrttp_work(LAPACK_COL_MAJOR, 'L', d->n, d->square, d->n,
                        part_of(r, REFLECTORS));
    memcpy(part_of(r, EIGENVALUES), part_of(r, DIAGONAL), n * sizeof(double));
    memcpy(d->work, part_of(r, OFF_DIAGONAL), (n - 1) * sizeof(double));
    RF_TRY(check(LAPACKE_dsterf_work(d->n, part_of(r, EIGENVALUES), d->work),
                 "dsterf", job, err));
    give_values(job, part_of(r, EIGENVALUES) + n);
    return job->probe ? answer_probe(d, job, err) : RF_OK;
}

rf_status rf_eigen_solve(const rf_gram_svd *job, rf_error *err)
{
    size_t n = rf_min(job->rows, job->cols);
    desk d;
    rf_status st = open_desk(&d, n, job->vectors ? 7 * n + 2 * n * n : 0, err);
    if (st == RF_OK) {
        accumulate_gram(d.square, d.work, job);
        st = job->vectors ? solve_whole(&d, job, err) : reduce(&d, job, err);
    }
    close_desk(&d);
    return st;
}

/* ---- The vectors of a reduction ------------------------------------------ */

static bool are_few_and_apart(rf_reduction *r, size_t count)
{
    const double *values = part_of(r, EIGENVALUES);
    bool apart = count <= r->side / FEW_DIVISOR;
    for (size_t i = r->side - count; apart && i < r->side; i++)
        apart = values[i] - values[i - 1] > LEAST_GAP * values[r->side - 1];
    return apart;
}

static bool iterate(double *z, const desk *d, rf_reduction *r, size_t count)
{
    lapack_int *blocks = d->iwork + r->side, *failures = blocks + r->side;
    for (size_t i = 0; i < r->side; i++)
        blocks[i] = 1;
    return LAPACKE_dstein_work(LAPACK_COL_MAJOR, d->n, part_of(r, DIAGONAL),
                               part_of(r, OFF_DIAGONAL), (int)count,
                               part_of(r, EIGENVALUES) + r->side - count,
                               blocks, &d->n, z, d->n, d->work, d->iwork,
                               failures) == 0;
}

/* It spoils its input, so it gets a copy. */
static lapack_int divide_and_conquer(double *z, const desk *d, rf_reduction *r)
{
    memcpy(d->work, part_of(r, DIAGONAL), (2 * r->side - 1) * sizeof(double));
    return LAPACKE_dstedc_work(LAPACK_COL_MAJOR, 'I', d->n, d->work,
                               d->work + r->side, z, d->n,
                               d->work + 2 * r->side, d->work_count - 2 * d->n,
                               d->iwork, d->iwork_count);
}

/* The wanted vectors are the last columns of z (n, n). */
static rf_status find_vectors(double *z, const desk *d, const rf_gram_svd *job,
                              rf_error *err)
{
    rf_reduction *r = *job->reduction;
    size_t n = r->side;
    double *wanted = z + (n - job->count) * n;
    if (!are_few_and_apart(r, job->count) || !iterate(wanted, d, r, job->count))
        RF_TRY(check(divide_and_conquer(z, d, r), "dstedc", job, err));
    LAPACKE_dtpttr_work(LAPACK_COL_MAJOR, 'L', d->n, part_of(r, REFLECTORS),
                        d->square, d->n);
    RF_TRY(check(LAPACKE_dormtr_work(LAPACK_COL_MAJOR, 'L', 'L', 'N', d->n,
                                     (int)job->count, d->square, d->n,
                                     part_of(r, TAU), wanted, d->n, d->work,
                                     d->work_count),
                 "dormtr", job, err));
    give_vectors(job, z + n * n, n);
    return RF_OK;
}

rf_status rf_eigen_resume(const rf_gram_svd *job, rf_error *err)
{
    size_t n = (*job->reduction)->side;
    desk d;
    rf_status st = open_desk(&d, n, 6 * n + n * n, err);
    double *z = rf_malloc(n * n, sizeof *z);
    if (st == RF_OK)
        st = z ? find_vectors(z, &d, job, err) : rf_fail_nomem(err);
    free(z);
    close_desk(&d);
    return st;
}
