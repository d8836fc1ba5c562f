#include "core/memory.h"
#include "spectral/spectrum.h"

typedef enum { BY_GRAM, BY_GRAM_LATER, BY_POLAR } route;

static rf_status solve(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, route how, rf_error *err)
{
    RF_TRY(
        rf_spectra_begin(spectra, count, how != BY_GRAM_LATER, backend, err));
    rf_gram_svd *jobs = rf_malloc(count, sizeof *jobs);
    if (!jobs)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < count; i++) {
        rf_spectrum *s = &spectra[i];
        jobs[i] = (rf_gram_svd){
            .name = s->tensor->name,
            .a = s->weights,
            .rows = rf_tensor_rows(s->tensor),
            .cols = rf_tensor_cols(s->tensor),
            .count = s->count,
            .values = s->values,
            .vectors = s->basis.buffer,
            .reduction = &s->reduction,
        };
    }
    rf_status st = (how == BY_POLAR ? backend->polar_svd : backend->gram_svd)(
        backend, jobs, count, err);
    free(jobs);
    return st == RF_OK ? rf_spectra_finish(spectra, count, backend, err) : st;
}

rf_status rf_svd_exact(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, rf_error *err)
{
    return solve(spectra, count, backend, BY_GRAM, err);
}

rf_status rf_svd_values(rf_spectrum *spectra, size_t count,
                        const rf_backend *backend, rf_error *err)
{
    return solve(spectra, count, backend,
                 backend->gram_vectors ? BY_GRAM_LATER : BY_GRAM, err);
}

rf_status rf_svd_polar(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, rf_error *err)
{
    return solve(spectra, count, backend, BY_POLAR, err);
}
