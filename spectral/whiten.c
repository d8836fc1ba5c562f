/* With B the basis on a matrix's shorter side, the result is B^T D B times the
 * matrix, for a diagonal D; the longer side's vectors are never formed. */
#include "spectral/whiten.h"

#include <math.h>

#include "backends/sentry.h"
#include "core/memory.h"
#include "spectral/svd.h"

typedef struct {
    rf_tensor direction;
    float rate;
    rf_array matrix, filter, result;
} sheet;

/* One matrix for each thread, so that scratch does not grow with the model. */
typedef struct {
    const rf_backend *backend;
    size_t count;
    sheet *sheets;
    rf_spectrum *spectra;
    rf_product *products;
} batch;

bool rf_whitens(const rf_tensor *t)
{
    return rf_tensor_is_matrix(t) && rf_tensor_side(t) > 1 &&
           rf_tensor_side(t) <= RF_SVD_MAX_SIDE;
}

static bool has_directions(const rf_stride *stride)
{
    if (!rf_whitens(stride->tensor))
        return false;
    double squares =
        rf_sum_squares(stride->direction, rf_tensor_values(stride->tensor, 0));
    return squares > 0 && isfinite(squares);
}

static void add_plainly(const rf_stride *stride)
{
    float *w = stride->tensor->data;
    for (size_t i = 0, n = rf_tensor_values(stride->tensor, 0); i < n; i++)
        w[i] = (float)(w[i] + stride->rate * stride->direction[i]);
}

static rf_status admit(batch *b, const rf_stride *stride, rf_error *err)
{
    const rf_backend *backend = b->backend;
    const rf_tensor *t = stride->tensor;
    size_t values = rf_tensor_values(t, 0), side = rf_tensor_side(t);
    sheet *s = &b->sheets[b->count];
    rf_spectrum *spectrum = &b->spectra[b->count++];
    *s = (sheet){*t, (float)stride->rate};
    s->direction.data = stride->direction;
    RF_TRY(rf_array_init(&s->matrix, backend, stride->direction, values, err));
    RF_TRY(rf_array_init(&s->filter, backend, NULL, side * side, err));
    RF_TRY(rf_array_init(&s->result, backend, t->data, values, err));
    *spectrum = (rf_spectrum){&s->direction, s->matrix.buffer, side};
    RF_TRY(backend->push(backend, s->matrix.buffer, values, err));
    return backend->push(backend, s->result.buffer, values, err);
}

static void release(batch *b)
{
    for (; b->count > 0; b->count--) {
        sheet *s = &b->sheets[b->count - 1];
        rf_array_clear(&s->matrix, b->backend);
        rf_array_clear(&s->filter, b->backend);
        rf_array_clear(&s->result, b->backend);
        rf_spectrum_clear(&b->spectra[b->count - 1], b->backend);
    }
}

/* Scales the basis by the root of D. */
static void weigh_basis(const rf_spectrum *s)
{
    double least = RF_WHITEN_FLOOR * s->values[0], before = 0, after = 0;
    for (const double *value = s->values; value < s->values + s->count;
         value++) {
        before += *value * *value;
        after += pow(fmin(*value / least, 1), 2);
    }
    for (size_t i = 0; i < s->count; i++) {
        double root = sqrt(sqrt(before / after) / fmax(s->values[i], least));
        for (size_t j = 0; j < s->count; j++)
            s->basis.host[i * s->count + j] *= (float)root;
    }
}

static rf_product filter_of(const sheet *work, const rf_spectrum *s)
{
    size_t side = s->count;
    return (rf_product){.c = work->filter.buffer,
                        .a = s->basis.buffer,
                        .b = s->basis.buffer,
                        .m = side,
                        .n = side,
                        .k = side,
                        .lda = side,
                        .ldb = side,
                        .transpose_a = true,
                        .alpha = 1,
                        .name = s->tensor->name};
}

static rf_product result_of(const sheet *work, const rf_spectrum *s)
{
    size_t rows = rf_tensor_rows(s->tensor), cols = rf_tensor_cols(s->tensor);
    bool tall = rows > cols;
    return (rf_product){.c = work->result.buffer,
                        .a = tall ? s->weights : work->filter.buffer,
                        .b = tall ? work->filter.buffer : s->weights,
                        .m = rows,
                        .n = cols,
                        .k = s->count,
                        .lda = s->count,
                        .ldb = cols,
                        .alpha = work->rate,
                        .beta = 1,
                        .name = s->tensor->name};
}

static rf_status whiten_batch(const batch *b, rf_error *err)
{
    const rf_backend *backend = b->backend;
    RF_TRY(rf_svd_exact(b->spectra, b->count, backend, err));
    for (size_t i = 0; i < b->count; i++) {
        const rf_spectrum *s = &b->spectra[i];
        weigh_basis(s);
        RF_TRY(
            backend->push(backend, s->basis.buffer, s->count * s->count, err));
        b->products[i] = filter_of(&b->sheets[i], s);
    }
    RF_TRY(rf_multiply(backend, b->products, b->count, err));
    for (size_t i = 0; i < b->count; i++)
        b->products[i] = result_of(&b->sheets[i], &b->spectra[i]);
    return rf_multiply(backend, b->products, b->count, err);
}

rf_status rf_add_whitened(const rf_stride *strides, size_t count,
                          const rf_backend *backend, rf_error *err)
{
    size_t room = rf_pool_threads(backend->pool);
    batch b = {.backend = backend,
               .sheets = rf_calloc(room, sizeof *b.sheets),
               .spectra = rf_calloc(room, sizeof *b.spectra),
               .products = rf_malloc(room, sizeof *b.products)};
    rf_status st =
        b.sheets && b.spectra && b.products ? RF_OK : rf_fail_nomem(err);
    for (size_t next = 0; st == RF_OK && next < count;) {
        for (; st == RF_OK && next < count && b.count < room; next++)
            if (has_directions(&strides[next]))
                st = admit(&b, &strides[next], err);
            else
                add_plainly(&strides[next]);
        if (st == RF_OK && b.count > 0)
            st = whiten_batch(&b, err);
        release(&b);
    }
    free(b.sheets);
    free(b.spectra);
    free(b.products);
    return st;
}
