/* The CPU back end's Gram route to an SVD, one job on the calling thread. */
#ifndef RF_BACKENDS_EIGEN_H
#define RF_BACKENDS_EIGEN_H

#include "backends/backend.h"

/* What rf_backend's gram_svd and gram_vectors do. */
rf_status rf_eigen_solve(const rf_gram_svd *job, rf_error *err);
rf_status rf_eigen_resume(const rf_gram_svd *job, rf_error *err);

#endif
