/* The plain twin of every back-end operation. */
#include <math.h>
#include <string.h>

#include "backends/host_buffer.h"
#include "core/memory.h"

static rf_status buffer_create(rf_buffer **out, const rf_backend *self,
                               float *host, size_t count, rf_error *err)
{
    rf_buffer *buffer = rf_malloc(1, sizeof *buffer);
    float *values = rf_malloc(count, sizeof *values);
    if (!buffer || !values) {
        free(buffer);
        free(values);
        return rf_fail_nomem(err);
    }
    for (size_t i = 0; i < count; i++)
        values[i] = NAN; /* until pushed */
    *buffer = (rf_buffer){.host = host, .values = values};
    *out = buffer;
    return RF_OK;
}

static void buffer_destroy(const rf_backend *self, rf_buffer *buffer)
{
    if (buffer->values != buffer->host)
        free(buffer->values);
    free(buffer);
}

static float *host_of(const rf_buffer *buffer)
{
    return buffer->host;
}

static rf_status push(const rf_backend *self, rf_buffer *buffer, size_t count,
                      rf_error *err)
{
    if (buffer->values != buffer->host)
        memcpy(buffer->values, buffer->host, count * sizeof(float));
    return RF_OK;
}

static rf_status pull(const rf_backend *self, rf_buffer *buffer, size_t count,
                      rf_error *err)
{
    if (buffer->values != buffer->host)
        memcpy(buffer->host, buffer->values, count * sizeof(float));
    return RF_OK;
}

static double element(const rf_buffer *x, size_t ld, bool transposed,
                      size_t row, size_t col)
{
    return x->values[transposed ? col * ld + row : row * ld + col];
}

static rf_status multiply(const rf_backend *self, rf_product *jobs,
                          size_t count, rf_error *err)
{
    for (const rf_product *p = jobs; p < jobs + count; p++)
        for (size_t i = 0; i < p->m; i++)
            for (size_t j = 0; j < p->n; j++) {
                double sum = 0;
                for (size_t k = 0; k < p->k; k++)
                    sum += element(p->a, p->lda, p->transpose_a, i, k) *
                           element(p->b, p->ldb, p->transpose_b, k, j);
                float *c = &p->c->values[i * p->n + j];
                *c = (float)(p->alpha * sum +
                             (p->beta != 0 ? (double)p->beta * *c : 0));
            }
    return RF_OK;
}

/* Rotates two vectors of n elements, each `stride` apart, by (cosine, sine). */
static void rotate(double *x, double *y, size_t n, size_t stride, double cosine,
                   double sine)
{
    for (size_t i = 0; i < n * stride; i += stride) {
        double xi = x[i];
        x[i] = cosine * xi - sine * y[i];
        y[i] = sine * xi + cosine * y[i];
    }
}

/* Cyclic Jacobi. Leaves the eigenvalues of the symmetric g (n, n) on its
 * diagonal, and their vectors in the rows of e, which starts as the identity.
 * Convergence is quadratic, so 30 sweeps are far more than float64 can use. */
static void diagonalize(double *g, double *e, size_t n)
{
    for (int sweep = 0; sweep < 30; sweep++)
        for (size_t p = 0; p < n; p++)
            for (size_t q = p + 1; q < n; q++) {
                double off = g[p * n + q], gap = g[q * n + q] - g[p * n + p];
                if (fabs(off) <=
                    1e-17 * sqrt(fabs(g[p * n + p] * g[q * n + q])))
                    continue;
                double angle = atan(2 * off / gap) / 2;
                double cosine = cos(angle), sine = sin(angle);
                rotate(g + p * n, g + q * n, n, 1, cosine, sine);
                rotate(g + p, g + q, n, n, cosine, sine);
                rotate(e + p * n, e + q * n, n, 1, cosine, sine);
            }
}

static rf_status gram_svd_one(void *jobs, size_t index, size_t worker,
                              rf_error *err)
{
    const rf_gram_svd *job = (rf_gram_svd *)jobs + index;
    bool tall = job->rows > job->cols;
    size_t n = rf_min(job->rows, job->cols), m = rf_max(job->rows, job->cols);
    double *g = rf_calloc(rf_mul(2 * n, n), sizeof *g);
    if (!g)
        return rf_fail_nomem(err);
    double *e = g + n * n;
    for (size_t i = 0; i < n; i++) {
        e[i * n + i] = 1;
        for (size_t j = 0; j < n; j++)
            for (size_t k = 0; k < m; k++)
                g[i * n + j] += element(job->a, job->cols, tall, i, k) *
                                element(job->a, job->cols, tall, j, k);
    }
    diagonalize(g, e, n);

    for (size_t taken = 0; taken < job->count; taken++) {
        size_t top = 0;
        for (size_t i = 1; i < n; i++)
            if (g[i * n + i] > g[top * n + top])
                top = i;
        job->values[taken] = sqrt(fmax(g[top * n + top], 0));
        for (size_t j = 0; j < n; j++)
            job->vectors->values[taken * n + j] = (float)e[top * n + j];
        g[top * n + top] = -INFINITY;
    }
    free(g);
    return RF_OK;
}

static rf_status gram_svd(const rf_backend *self, rf_gram_svd *jobs,
                          size_t count, rf_error *err)
{
    return rf_pool_run(self->pool, count, gram_svd_one, jobs, err);
}

static double dot(const double *x, const double *y, size_t n)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += x[i] * y[i];
    return sum;
}

/* Gram-Schmidt, twice over: makes row `row` of q a unit vector orthogonal to
 * those before it, or returns false if it lies in their span. */
static bool extend_basis(double *q, size_t row, size_t cols)
{
    double *x = q + row * cols, before = sqrt(dot(x, x, cols));
    for (size_t i = 0; i < 2 * row; i++) {
        const double *earlier = q + i % row * cols;
        double along = dot(x, earlier, cols);
        for (size_t j = 0; j < cols; j++)
            x[j] -= along * earlier[j];
    }
    double after = sqrt(dot(x, x, cols));
    if (!(after > 1e-10 * before))
        return false;
    for (size_t j = 0; j < cols; j++)
        x[j] /= after;
    return true;
}

static rf_status orthogonalize_one(void *jobs, size_t index, size_t worker,
                                   rf_error *err)
{
    const rf_orthogonalization *job = (rf_orthogonalization *)jobs + index;
    size_t cols = job->cols;
    double *q = rf_calloc(job->rows * cols, sizeof *q);
    if (!q)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < job->rows; i++) {
        float *row = job->a->values + i * cols;
        for (size_t j = 0; j < cols; j++)
            q[i * cols + j] = row[j];
        /* A dependent row gives way to the first axis that is not. */
        for (size_t axis = 0; !extend_basis(q, i, cols) && axis < cols; axis++)
            for (size_t j = 0; j < cols; j++)
                q[i * cols + j] = j == axis;
        for (size_t j = 0; j < cols; j++)
            row[j] = (float)(q[i * cols + j] * job->length);
    }
    free(q);
    return RF_OK;
}

static rf_status orthogonalize(const rf_backend *self,
                               rf_orthogonalization *jobs, size_t count,
                               rf_error *err)
{
    return rf_pool_run(self->pool, count, orthogonalize_one, jobs, err);
}

rf_backend rf_backend_reference(rf_pool *pool)
{
    return (rf_backend){
        .name = "reference",
        .pool = pool,
        .buffer_create = buffer_create,
        .buffer_destroy = buffer_destroy,
        .host_of = host_of,
        .push = push,
        .pull = pull,
        .multiply = multiply,
        .reentrant = true,
        .gram_svd = gram_svd,
        .orthogonalize = orthogonalize,
    };
}
