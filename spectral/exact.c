#include "core/memory.h"
#include "spectral/spectrum.h"
#include "spectral/verify.h"

typedef enum {
    AT_ONCE,  /* the values and the basis, from the Gram matrix */
    DEFERRED, /* only the values, and a reduction */
    IN_STEPS, /* that, and then the basis from it */
    BY_POLAR,
} way;

static rf_status run_jobs(rf_gram_svd *jobs, rf_spectrum *spectra, size_t count,
                          const rf_backend *backend, way how, rf_error *err)
{
    for (size_t i = 0; i < count; i++) {
        rf_spectrum *s = &spectra[i];
        jobs[i] = (rf_gram_svd){
            .name = s->tensor->name,
            .a = s->weights,
            .rows = rf_tensor_rows(s->tensor),
            .cols = rf_tensor_cols(s->tensor),
            .count = s->count,
            .values = s->values,
            .vectors = how == IN_STEPS ? NULL : s->basis.buffer,
            .reduction = &s->reduction,
        };
        if (how == DEFERRED)
            RF_TRY(rf_spectrum_pose(&jobs[i], s, backend, err));
    }
    RF_TRY((how == BY_POLAR ? backend->polar_svd
                            : backend->gram_svd)(backend, jobs, count, err));
    for (size_t i = 0; how == IN_STEPS && i < count; i++) {
        jobs[i].vectors = spectra[i].basis.buffer;
        RF_TRY(backend->gram_vectors(backend, &jobs[i], 1, err));
        free(spectra[i].reduction);
        spectra[i].reduction = NULL;
    }
    return RF_OK;
}

static rf_status solve(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, way how, rf_error *err)
{
    RF_TRY(rf_spectra_begin(spectra, count, how != DEFERRED, backend, err));
    rf_gram_svd *jobs = rf_malloc(count, sizeof *jobs);
    rf_status st = jobs ? run_jobs(jobs, spectra, count, backend, how, err)
                        : rf_fail_nomem(err);
    free(jobs);
    return st == RF_OK ? rf_spectra_finish(spectra, count, backend, err) : st;
}

static rf_status take_way(rf_spectrum *spectra, size_t count,
                          const rf_backend *backend, const void *how,
                          rf_error *err)
{
    return solve(spectra, count, backend, *(const way *)how, err);
}

rf_status rf_route_gram(rf_spectrum *spectra, size_t count,
                        const rf_backend *backend, const void *context,
                        rf_error *err)
{
    return solve(spectra, count, backend, AT_ONCE, err);
}

rf_status rf_svd_exact(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, rf_error *err)
{
    way other = backend->polar_svd      ? BY_POLAR
                : backend->gram_vectors ? IN_STEPS
                                        : AT_ONCE;
    return rf_spectra_solve(spectra, count, backend, rf_route_gram, take_way,
                            &other, err);
}

rf_status rf_svd_values(rf_spectrum *spectra, size_t count,
                        const rf_backend *backend, rf_error *err)
{
    return backend->gram_vectors
               ? rf_spectra_solve(spectra, count, backend, take_way,
                                  rf_route_gram, &(way){DEFERRED}, err)
               : rf_svd_exact(spectra, count, backend, err);
}

rf_status rf_svd_polar(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, rf_error *err)
{
    return rf_spectra_solve(spectra, count, backend, take_way, rf_route_gram,
                            &(way){BY_POLAR}, err);
}
