/* The CPU back end. Layers run side by side, each on one BLAS thread, so a
 * result never depends on how many threads there are. */
#include <cblas.h>
#include <lapacke.h>
#include <strings.h>
#include <unistd.h>

#include "backends/eigen.h"
#include "backends/host_buffer.h"
#include "core/memory.h"

static rf_status buffer_create(rf_buffer **out, const rf_backend *self,
                               float *host, size_t count, rf_error *err)
{
    rf_buffer *buffer = rf_malloc(1, sizeof *buffer);
    if (!buffer)
        return rf_fail_nomem(err);
    *buffer = (rf_buffer){.host = host, .values = host};
    *out = buffer;
    return RF_OK;
}

static rf_status multiply_one(void *jobs, size_t index, size_t worker,
                              rf_error *err)
{
    const rf_product *p = (rf_product *)jobs + index;
    cblas_sgemm(CblasRowMajor, p->transpose_a ? CblasTrans : CblasNoTrans,
                p->transpose_b ? CblasTrans : CblasNoTrans, (int)p->m,
                (int)p->n, (int)p->k, p->alpha, p->a->values, (int)p->lda,
                p->b->values, (int)p->ldb, p->beta, p->c->values, (int)p->n);
    return RF_OK;
}

static rf_status multiply(const rf_backend *self, rf_product *jobs,
                          size_t count, rf_error *err)
{
    return rf_pool_run(self->pool, count, multiply_one, jobs, err);
}

static rf_status gram_svd_one(void *jobs, size_t index, size_t worker,
                              rf_error *err)
{
    return rf_eigen_solve((rf_gram_svd *)jobs + index, err);
}

static rf_status gram_vectors_one(void *jobs, size_t index, size_t worker,
                                  rf_error *err)
{
    return rf_eigen_resume((rf_gram_svd *)jobs + index, err);
}

static rf_status gram_vectors(const rf_backend *self, rf_gram_svd *jobs,
                              size_t count, rf_error *err)
{
    return rf_pool_run(self->pool, count, gram_vectors_one, jobs, err);
}

static rf_status gram_svd(const rf_backend *self, rf_gram_svd *jobs,
                          size_t count, rf_error *err)
{
    return rf_pool_run(self->pool, count, gram_svd_one, jobs, err);
}

/* Householder QR; our rows are LAPACK's columns. */
static rf_status orthogonalize_one(void *jobs, size_t index, size_t worker,
                                   rf_error *err)
{
    const rf_orthogonalization *job = (rf_orthogonalization *)jobs + index;
    int m = (int)job->cols, n = (int)job->rows, work_count = 64 * n;
    float *a = job->a->values;
    float *tau = rf_malloc(job->rows + (size_t)work_count, sizeof *tau);
    if (!tau)
        return rf_fail_nomem(err);
    lapack_int info = LAPACKE_sgeqrf_work(LAPACK_COL_MAJOR, m, n, a, m, tau,
                                          tau + n, work_count);
    if (info == 0)
        info = LAPACKE_sorgqr_work(LAPACK_COL_MAJOR, m, n, n, a, m, tau,
                                   tau + n, work_count);
    free(tau);
    if (info != 0)
        return rf_fail(err, RF_ENUMERIC, "LAPACK's QR failed with info %d",
                       info);
    for (size_t i = 0; i < job->rows * job->cols; i++)
        a[i] *= job->length;
    return RF_OK;
}

static rf_status orthogonalize(const rf_backend *self,
                               rf_orthogonalization *jobs, size_t count,
                               rf_error *err)
{
    return rf_pool_run(self->pool, count, orthogonalize_one, jobs, err);
}

void rf_openblas_take_one_thread(void)
{
    openblas_set_num_threads(1);
}

rf_backend rf_backend_openblas(rf_pool *pool)
{
    rf_openblas_take_one_thread();
    rf_backend backend = rf_backend_reference(pool);
    backend.name = "openblas";
    backend.buffer_create = buffer_create;
    backend.multiply = multiply;
    backend.gram_svd = gram_svd;
    backend.gram_vectors = gram_vectors;
    backend.orthogonalize = orthogonalize;
    return backend;
}

void rf_openblas_gram(double *g, const double *x, size_t n, size_t k,
                      bool accumulate)
{
    cblas_dsyrk(CblasRowMajor, CblasLower, CblasNoTrans, (int)n, (int)k, 1, x,
                (int)k, accumulate, g, (int)n);
}

const char *rf_openblas_version(void)
{
    return openblas_get_config();
}

const char *rf_openblas_kernel(void)
{
    return openblas_get_corename();
}

const char *rf_openblas_better_kernel(void)
{
#ifdef __x86_64__
    static const char *const before_avx2[] = {
        "Unknown", "Katmai",  "Prescott",  "Core2",
        "Nehalem", "Opteron", "Barcelona", "Sandybridge"};
    bool fell_back = false;
    for (size_t i = 0; i < RF_COUNT(before_avx2); i++)
        fell_back |= strcasecmp(rf_openblas_kernel(), before_avx2[i]) == 0;
    if (fell_back && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw"))
        return "SkylakeX";
    if (fell_back && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma"))
        return "Haswell";
#endif
    return NULL;
}

void rf_openblas_restart(char **argv)
{
    const char *better = rf_openblas_better_kernel();
    if (better && !getenv("OPENBLAS_CORETYPE") &&
        setenv("OPENBLAS_CORETYPE", better, 0) == 0)
        execv("/proc/self/exe", argv);
}
