#include "spectral/spectrum.h"

#include <assert.h>
#include <limits.h>
#include <math.h>

#include "core/memory.h"

size_t rf_spectrum_long_side(const rf_spectrum *s)
{
    return rf_max(rf_tensor_rows(s->tensor), rf_tensor_cols(s->tensor));
}

static rf_status check_tensor(void *spectra, size_t index, size_t worker,
                              rf_error *err)
{
    rf_spectrum *s = (rf_spectrum *)spectra + index;
    const rf_tensor *t = s->tensor;
    assert(t->terms == 0 && s->count >= 1 && s->count <= rf_tensor_side(t));
    if (rf_tensor_side(t) > RF_SVD_MAX_SIDE ||
        rf_spectrum_long_side(s) > INT_MAX)
        return rf_fail(
            err, RF_EINVAL,
            "tensor '%s' of shape %s is too large to factorise (the shorter "
            "side is limited to %d); leave it out with --dense",
            t->name, rf_shape_describe(&t->shape).text, RF_SVD_MAX_SIDE);
    s->norm = sqrt(rf_sum_squares(t->data, rf_tensor_values(t, 0)));
    return isfinite(s->norm) ? RF_OK : rf_tensor_check_finite(t, err);
}

rf_status rf_spectra_begin(rf_spectrum *spectra, size_t count, bool with_basis,
                           const rf_backend *backend, rf_error *err)
{
    RF_TRY(rf_pool_run(backend->pool, count, check_tensor, spectra, err));
    for (rf_spectrum *s = spectra; s < spectra + count; s++) {
        s->values = rf_malloc(s->count, sizeof *s->values);
        if (!s->values)
            return rf_fail_nomem(err);
        if (with_basis)
            RF_TRY(rf_array_init(&s->basis, backend, NULL,
                                 s->count * rf_tensor_side(s->tensor), err));
    }
    return RF_OK;
}

rf_status rf_spectra_finish(rf_spectrum *spectra, size_t count,
                            const rf_backend *backend, rf_error *err)
{
    for (rf_spectrum *s = spectra; s < spectra + count; s++) {
        if (s->basis.buffer)
            RF_TRY(backend->pull(backend, s->basis.buffer,
                                 s->count * rf_tensor_side(s->tensor), err));
        s->live = rf_spectrum_live(s->values, s->count);
    }
    return RF_OK;
}

size_t rf_spectrum_live(const double *values, size_t count)
{
    size_t live = 0;
    while (live < count && values[live] > RF_SVD_NULL * values[0])
        live++;
    return live;
}

double rf_effective_rank(const double *values, size_t count)
{
    double sum = 0, entropy = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    for (size_t i = 0; i < count && values[i] > 0; i++)
        entropy -= values[i] / sum * log(values[i] / sum);
    return sum > 0 ? exp(entropy) : 0;
}

void rf_spectrum_clear(rf_spectrum *spectrum, const rf_backend *backend)
{
    free(spectrum->values);
    free(spectrum->reduction);
    free(spectrum->probe);
    spectrum->values = spectrum->probe = NULL;
    spectrum->reduction = NULL;
    rf_array_clear(&spectrum->basis, backend);
}

static rf_product times_layer(rf_buffer *out, const rf_spectrum *s,
                              const rf_buffer *in, size_t count,
                              bool transposed)
{
    size_t rows = rf_tensor_rows(s->tensor), cols = rf_tensor_cols(s->tensor);
    size_t inner = transposed ? cols : rows;
    return (rf_product){
        .c = out,
        .a = in,
        .b = s->weights,
        .m = count,
        .n = transposed ? rows : cols,
        .k = inner,
        .lda = inner,
        .ldb = cols,
        .transpose_b = transposed,
        .alpha = 1,
        .name = s->tensor->name,
    };
}

static bool is_tall(const rf_spectrum *s)
{
    return rf_tensor_rows(s->tensor) > rf_tensor_cols(s->tensor);
}

rf_product rf_spectrum_to_long(rf_buffer *out, const rf_spectrum *s,
                               const rf_buffer *in, size_t rows)
{
    return times_layer(out, s, in, rows, is_tall(s));
}

rf_product rf_spectrum_to_short(rf_buffer *out, const rf_spectrum *s,
                                const rf_buffer *in, size_t rows)
{
    return times_layer(out, s, in, rows, !is_tall(s));
}
