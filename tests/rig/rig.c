/* Linked into a copy of the program, this makes one thing go wrong:
 *
 *   RIG="WHAT NTH [TIMES]"
 *
 * WHAT is memory or disk, as tests/support/fault.h has them; sgemm or dsyrk, a
 * wrong result from the BLAS; kernel, one from the trainer's product; or
 * weights, a flip in what that multiplies by. It says when it has struck. */
#include <cblas.h>
#include <dlfcn.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "nn/kernels/kernels.h"
#include "tests/support/fault.h"

static char what[16];
static long times = 1;
static atomic_long countdown;
static rf_kernels kernels;

static bool strikes(const char *kind)
{
    if (strcmp(kind, what) != 0)
        return false;
    long past = 1 - countdown--;
    return past >= 0 && past < times;
}

/* Far from the value, whatever that is. */
static float wrong(float value)
{
    return 3 * value + 1;
}

/* These stand in front of the library's, for the CUDA double too. */
void cblas_sgemm(enum CBLAS_ORDER Order, enum CBLAS_TRANSPOSE TransA,
                 enum CBLAS_TRANSPOSE TransB, int M, int N, int K, float alpha,
                 const float *A, int lda, const float *B, int ldb, float beta,
                 float *C, int ldc)
{
    ((__typeof__(cblas_sgemm) *)dlsym(RTLD_NEXT, __func__))(
        Order, TransA, TransB, M, N, K, alpha, A, lda, B, ldb, beta, C, ldc);
    if (strikes("sgemm"))
        *C = wrong(*C);
}

void cblas_dsyrk(enum CBLAS_ORDER order, enum CBLAS_UPLO uplo,
                 enum CBLAS_TRANSPOSE t, int n, int k, double alpha,
                 const double *a, int lda, double beta, double *c, int ldc)
{
    ((__typeof__(cblas_dsyrk) *)dlsym(RTLD_NEXT, __func__))(
        order, uplo, t, n, k, alpha, a, lda, beta, c, ldc);
    if (order == CblasColMajor && strikes("dsyrk")) /* an SVD's */
        *c *= 3;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
const rf_kernels *__real_rf_kernels_available(size_t index);
const rf_kernels *__wrap_rf_kernels_available(size_t index);

static void gemm(const rf_gemm *g, float *workspace)
{
    if (strikes("weights"))
        *(float *)g->b = wrong(*g->b);
    __real_rf_kernels_available(0)->gemm(g, workspace);
    if (strikes("kernel"))
        *g->c = wrong(*g->c);
}

const rf_kernels *__wrap_rf_kernels_available(size_t index)
{
    return index == 0 ? &kernels : __real_rf_kernels_available(index);
}

static void *json_allocate(size_t size)
{
    return rf_malloc(size, 1);
}

__attribute__((constructor)) static void arm(void)
{
#ifdef __x86_64__
    __builtin_cpu_init();
#endif
    kernels = *__real_rf_kernels_available(0);
    kernels.gemm = gemm;
    /* NOLINTEND(bugprone-reserved-identifier) */
    const char *plan = getenv("RIG");
    if (!plan)
        return;
    size_t length = strcspn(plan, " ");
    char *rest;
    snprintf(what, sizeof what, "%.*s", (int)length, plan);
    countdown = strtol(plan + length, &rest, 10);
    if (*rest)
        times = strtol(rest, NULL, 10);
    if (strcmp(what, "memory") == 0)
        json_set_alloc_funcs(json_allocate, free);
    if (strcmp(what, "memory") == 0 || strcmp(what, "disk") == 0)
        fault_arm(what[0] == 'm' ? FAULT_MEMORY : FAULT_DISK, countdown);
}

__attribute__((destructor)) static void report(void)
{
    bool armed = strcmp(what, "memory") == 0 || strcmp(what, "disk") == 0;
    if (what[0] && (armed ? fault_disarm() : countdown <= 0))
        fputs("rig: struck\n", stderr);
}
