/* Where the server's linear algebra runs. A back end owns opaque buffers and
 * takes a batch of layers in each call, so that it can spread them over
 * threads or hand them to one batched kernel. Matrices are row-major.
 *
 * One thread at a time calls a back end, but not always the same one. */
#ifndef RF_BACKENDS_BACKEND_H
#define RF_BACKENDS_BACKEND_H

#include <stdbool.h>

#include "core/pool.h"

typedef struct rf_backend rf_backend;
typedef struct rf_buffer rf_buffer;
typedef struct rf_reduction rf_reduction;
typedef struct rf_sentry rf_sentry;

/* c = alpha op(a) op(b) + beta c, with c (m, n), op(a) (m, k) and op(b)
 * (k, n). With beta == 0, c is not read. */
typedef struct {
    rf_buffer *c;
    const rf_buffer *a, *b;
    size_t m, n, k;
    size_t lda, ldb; /* row lengths of a and b as they are stored */
    bool transpose_a, transpose_b;
    float alpha, beta;

    /* These are for rf_multiply. If `unscaled` is set, a is stored (k, m), and
     * is made there as diag(scales) times that, so that a check covers the
     * scaling too. */
    const char *name; /* of the tensor, for messages */
    const float *unscaled, *scales;
} rf_product;

/* The `count` largest singular values of a (rows, cols), descending, and their
 * unit vectors on its shorter side (the left ones if it is square). They come
 * from the Gram matrix in float64, which holds the square of any float32. */
typedef struct {
    const char *name; /* for messages */
    const rf_buffer *a;
    size_t rows, cols, count;
    double *values;     /* (count), on the host */
    rf_buffer *vectors; /* (count, min(rows, cols)) */

    /* A back end that has gram_vectors also takes a job without `vectors`. It
     * leaves here what that will need, to be freed whatever the outcome. */
    rf_reduction **reduction;

    /* If `probe` is set, such a job also multiplies it by the Gram matrix that
     * the reduction stands for. Both are (min(rows, cols)), on the host. */
    const double *probe;
    double *echo;
} rf_gram_svd;

/* Replaces the rows of a (rows, cols), rows <= cols, with orthogonal ones of
 * norm `length` whose span includes theirs. */
typedef struct {
    rf_buffer *a;
    size_t rows, cols;
    float length;
} rf_orthogonalization;

struct rf_backend {
    const char *name;
    rf_pool *pool; /* borrowed */
    void *state;
    rf_sentry *sentry; /* borrowed; NULL if results are not checked */

    /* Once its buffers are gone; NULL if there is nothing to release. */
    void (*close)(rf_backend *self);

    /* A buffer mirrors the `count` floats at `host`, which outlive it. It may
     * be that very memory or a copy elsewhere, so whoever changes one side
     * pushes or pulls the first `count` floats before using the other. */
    rf_status (*buffer_create)(rf_buffer **out, const rf_backend *self,
                               float *host, size_t count, rf_error *err);
    void (*buffer_destroy)(const rf_backend *self, rf_buffer *buffer);
    float *(*host_of)(const rf_buffer *buffer);
    rf_status (*push)(const rf_backend *self, rf_buffer *buffer, size_t count,
                      rf_error *err);
    rf_status (*pull)(const rf_backend *self, rf_buffer *buffer, size_t count,
                      rf_error *err);

    /* The jobs of a batch are independent, and best given largest first. */
    rf_status (*multiply)(const rf_backend *self, rf_product *jobs,
                          size_t count, rf_error *err);
    rf_status (*gram_svd)(const rf_backend *self, rf_gram_svd *jobs,
                          size_t count, rf_error *err);
    rf_status (*orthogonalize)(const rf_backend *self,
                               rf_orthogonalization *jobs, size_t count,
                               rf_error *err);

    /* What gram_svd gives, by way of a polar decomposition of `a` itself; NULL
     * where there is no such solver. */
    rf_status (*polar_svd)(const rf_backend *self, rf_gram_svd *jobs,
                           size_t count, rf_error *err);

    /* The leading vectors of jobs that have a reduction, on the host too; or
     * NULL. */
    rf_status (*gram_vectors)(const rf_backend *self, rf_gram_svd *jobs,
                              size_t count, rf_error *err);

    /* Copies of it whose `pool` is NULL may be called by many threads at once.
     */
    bool reentrant;
};

/* Plain loops in double. Its buffers are copies, as a GPU's are, so a missing
 * push or pull gives a wrong answer here too. */
rf_backend rf_backend_reference(rf_pool *pool);

/* OpenBLAS and LAPACK, in place, with one BLAS thread for each layer. */
rf_backend rf_backend_openblas(rf_pool *pool);

/* From then on every call of BLAS stays on its caller's thread. The back end
 * does this itself. */
void rf_openblas_take_one_thread(void);

/* Sets the lower triangle of g (n, n) to x x^T for x (n, k), or adds that. */
void rf_openblas_gram(double *g, const double *x, size_t n, size_t k,
                      bool accumulate);

/* OpenBLAS's version and build, and the kernel that it chose. */
const char *rf_openblas_version(void);
const char *rf_openblas_kernel(void);

/* OpenBLAS falls back to a slow kernel on a processor that it does not know.
 * If it did, this is the OPENBLAS_CORETYPE to start with instead; else NULL. */
const char *rf_openblas_better_kernel(void);

/* OpenBLAS chooses as it loads, so this executes the program again with the
 * better kernel, unless OPENBLAS_CORETYPE is set. For a main function only. */
void rf_openblas_restart(char **argv);

/* A host array together with its buffer. A zeroed one may be cleared. */
typedef struct {
    float *host;
    rf_buffer *buffer;
    bool owns_host;
} rf_array;

/* With `host` NULL, the array allocates its own. Nothing is pushed yet. */
rf_status rf_array_init(rf_array *array, const rf_backend *backend, float *host,
                        size_t count, rf_error *err);
void rf_array_clear(rf_array *array, const rf_backend *backend);

#endif
