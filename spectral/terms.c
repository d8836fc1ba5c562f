/* The second step of the SVD: both factors of the sampled terms. */
#include <math.h>

#include "backends/sentry.h"
#include "core/memory.h"
#include "spectral/spectrum.h"
#include "spectral/verify.h"

/* One layer's factors by side, in the memory of its rf_terms. */
typedef struct {
    const rf_spectrum *spectrum;
    const rf_terms *terms;
    size_t short_side, long_side;
    rf_array short_factor, long_factor;
    rf_array leading; /* of the basis, if the spectrum has none */
} factors;

static void set_short_factor(const factors *f, size_t slot, double scale)
{
    const rf_array *basis =
        f->spectrum->reduction ? &f->leading : &f->spectrum->basis;
    const float *unit =
        basis->host + (size_t)f->terms->index[slot] * f->short_side;
    for (size_t j = 0; j < f->short_side; j++)
        f->short_factor.host[slot * f->short_side + j] =
            (float)(unit[j] * scale);
}

/* The layer takes u / sqrt(s) to sqrt(s) v, and both are well inside float32
 * for any finite layer. A null term goes in, and so comes out, as zero. */
static rf_status prepare(rf_product *product, factors *f,
                         const rf_backend *backend, rf_error *err)
{
    const rf_spectrum *s = f->spectrum;
    size_t count = f->terms->count;
    bool tall = rf_tensor_rows(s->tensor) > rf_tensor_cols(s->tensor);
    f->short_side = rf_tensor_side(s->tensor);
    f->long_side = rf_spectrum_long_side(s);
    RF_TRY(rf_array_init(&f->short_factor, backend,
                         tall ? f->terms->v : f->terms->u,
                         count * f->short_side, err));
    RF_TRY(rf_array_init(&f->long_factor, backend,
                         tall ? f->terms->u : f->terms->v, count * f->long_side,
                         err));
    for (size_t slot = 0; slot < count; slot++) {
        size_t i = (size_t)f->terms->index[slot];
        set_short_factor(f, slot, i < s->live ? 1 / sqrt(s->values[i]) : 0);
    }
    *product = rf_spectrum_to_long(f->long_factor.buffer, s,
                                   f->short_factor.buffer, count);
    return backend->push(backend, f->short_factor.buffer, count * f->short_side,
                         err);
}

/* Gives both factors the norm sqrt(s). The long one is scaled by its own norm,
 * so that rounding in a small singular value cannot blow it up. */
static rf_status balance(void *all, size_t index, size_t worker, rf_error *err)
{
    const factors *f = (factors *)all + index;
    const rf_spectrum *s = f->spectrum;
    double null_scale = s->live ? sqrt(s->values[s->live - 1])
                                : 1 / sqrt((double)rf_tensor_cols(s->tensor));
    for (size_t slot = 0; slot < f->terms->count; slot++) {
        size_t i = (size_t)f->terms->index[slot];
        double root = i < s->live ? sqrt(s->values[i]) : null_scale;
        set_short_factor(f, slot, root);

        float *row = f->long_factor.host + slot * f->long_side;
        double norm = sqrt(rf_sum_squares(row, f->long_side));
        float correction = norm > 0 ? (float)(root / norm) : 0;
        for (size_t j = 0; j < f->long_side; j++)
            row[j] *= correction;
    }
    return RF_OK;
}

static rf_status find_bases(factors *all, rf_gram_svd *jobs,
                            const rf_spectrum **asked, size_t count,
                            const rf_backend *backend, rf_error *err)
{
    size_t posed = 0;
    for (factors *f = all; f < all + count; f++) {
        const rf_spectrum *s = f->spectrum;
        if (!s->reduction || f->terms->count == 0)
            continue;
        size_t wanted = (size_t)f->terms->index[f->terms->count - 1] + 1;
        RF_TRY(rf_array_init(&f->leading, backend, NULL,
                             wanted * rf_tensor_side(s->tensor), err));
        asked[posed] = s;
        jobs[posed++] =
            (rf_gram_svd){.name = s->tensor->name,
                          .count = wanted,
                          .vectors = f->leading.buffer,
                          .reduction = (rf_reduction **)&s->reduction};
    }
    return posed ? rf_spectra_resume(jobs, asked, posed, backend, err) : RF_OK;
}

static rf_status project(factors *all, rf_product *products, size_t count,
                         const rf_backend *backend, rf_error *err)
{
    for (size_t i = 0; i < count; i++)
        RF_TRY(prepare(&products[i], &all[i], backend, err));
    RF_TRY(rf_multiply(backend, products, count, err));
    return rf_pool_run(backend->pool, count, balance, all, err);
}

rf_status rf_svd_terms(rf_terms *const *terms, const rf_spectrum *spectra,
                       size_t count, const rf_backend *backend, rf_error *err)
{
    factors *all = rf_malloc(count, sizeof *all);
    if (!all)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < count; i++)
        all[i] = (factors){.spectrum = &spectra[i], .terms = terms[i]};

    rf_product *products = rf_malloc(count, sizeof *products);
    rf_gram_svd *jobs = rf_malloc(count, sizeof *jobs);
    const rf_spectrum **asked = rf_malloc(count, sizeof(rf_spectrum *));
    rf_status st = products && jobs && asked
                       ? find_bases(all, jobs, asked, count, backend, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        st = project(all, products, count, backend, err);
    for (size_t i = 0; i < count; i++) {
        rf_array_clear(&all[i].short_factor, backend);
        rf_array_clear(&all[i].long_factor, backend);
        rf_array_clear(&all[i].leading, backend);
    }
    free(asked);
    free(jobs);
    free(products);
    free(all);
    return st;
}
