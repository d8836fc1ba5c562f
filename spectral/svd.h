/* Singular value decomposition of a batch of layers, in two steps: first the
 * values and the vectors on each layer's shorter side, then the other side for
 * only the terms that were sampled. */
#ifndef RF_SPECTRAL_SVD_H
#define RF_SPECTRAL_SVD_H

#include "backends/backend.h"
#include "core/plan.h"

/* LAPACK counts its workspace, twice this side squared, in 32 bits. */
#define RF_SVD_MAX_SIDE 32000

/* A term below this share of the largest is numerically null. */
#define RF_SVD_NULL 1e-5

typedef struct {
    enum { RF_SVD_EXACT, RF_SVD_POLAR, RF_SVD_RANDOMIZED } kind;
    rf_keep fraction; /* of the spectrum, if randomized */
} rf_svd_method;

/* The share of each spectrum that is computed, for shards of up to `keep`. */
static inline rf_keep rf_svd_share(rf_svd_method method, rf_keep keep)
{
    return method.kind != RF_SVD_RANDOMIZED ? RF_KEEP_ALL
           : method.fraction > keep         ? method.fraction
                                            : keep;
}

typedef struct {
    /* The caller sets these and zeroes the rest. */
    const rf_tensor *tensor;  /* whole */
    const rf_buffer *weights; /* its values, pushed */
    size_t count;             /* the terms wanted: 1 to min(rows, cols) */

    double *values; /* (count), descending */
    size_t live;    /* how many of them are not null */
    rf_array basis; /* (count, min(rows, cols)): unit vectors, pulled */
    rf_reduction *reduction; /* in its place, after rf_svd_values */

    double norm;   /* the tensor's */
    double *probe; /* verify.h's */
} rf_spectrum;

/* These fail, naming the tensor, on one that is not finite. The caller clears
 * the spectra whatever the outcome. A back end's sentry checks them all. */
rf_status rf_svd_exact(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, rf_error *err);

/* The same, but where the back end can, it leaves the basis for rf_svd_terms to
 * find, which then needs only the leading part. */
rf_status rf_svd_values(rf_spectrum *spectra, size_t count,
                        const rf_backend *backend, rf_error *err);

/* For a back end that has the solver. */
rf_status rf_svd_polar(rf_spectrum *spectra, size_t count,
                       const rf_backend *backend, rf_error *err);

/* Subspace iteration from a random start (Halko, Martinsson and Tropp, 2011).
 * The terms are exact projections of the layer, so what they leave out is
 * orthogonal to them. */
rf_status rf_svd_randomized(rf_spectrum *spectra, size_t count,
                            const rf_backend *backend, uint64_t seed,
                            uint64_t round, rf_error *err);

/* Fills in u and v of terms[i], whose indices ascend, from spectra[i].
 *
 * A null term gets zero on the longer side and, on the shorter, its unit vector
 * at the scale of the smallest live term: it adds nothing to the layer, but
 * has a gradient, which two zero factors would not. */
rf_status rf_svd_terms(rf_terms *const *terms, const rf_spectrum *spectra,
                       size_t count, const rf_backend *backend, rf_error *err);

/* Of descending singular values: how many are not null, and the exponential of
 * the entropy of their shares of the sum (Roy and Vetterli, 2007). */
size_t rf_spectrum_live(const double *values, size_t count);
double rf_effective_rank(const double *values, size_t count);

void rf_spectrum_clear(rf_spectrum *spectrum, const rf_backend *backend);

#endif
