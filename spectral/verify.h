/* Checking decompositions by random probes, as the products inside LAPACK and
 * cuSOLVER are out of a checksum's reach. With A the layer turned so that its
 * shorter side comes first, a probe x has the echo A A^T x, and a basis B with
 * values s is sound if B B^T = I and B echo = s^2 B x. */
#ifndef RF_SPECTRAL_VERIFY_H
#define RF_SPECTRAL_VERIFY_H

#include "spectral/svd.h"

/* One way to decompose a batch of spectra that are clear. */
typedef rf_status rf_route_fn(rf_spectrum *spectra, size_t count,
                              const rf_backend *backend, const void *context,
                              rf_error *err);

/* Takes the `usual` route. If the back end has a sentry, a spectrum that is not
 * sound takes it again, then takes the `other`, and then is RF_EFAULT. */
rf_status rf_spectra_solve(rf_spectrum *spectra, size_t count,
                           const rf_backend *backend, rf_route_fn *usual,
                           rf_route_fn *other, const void *context,
                           rf_error *err);

/* For a spectrum whose basis is deferred: gives the job that will reduce it a
 * probe to answer, if the back end has a sentry. */
rf_status rf_spectrum_pose(rf_gram_svd *job, rf_spectrum *s,
                           const rf_backend *backend, rf_error *err);

/* Runs jobs that ask such spectra for their leading vectors, likewise. */
rf_status rf_spectra_resume(rf_gram_svd *jobs, const rf_spectrum **spectra,
                            size_t count, const rf_backend *backend,
                            rf_error *err);

/* The usual route of last resort. */
rf_route_fn rf_route_gram;

#endif
