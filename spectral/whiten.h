/* Whitening: a matrix keeps its singular vectors and its norm, and its singular
 * values all become the same. */
#ifndef RF_SPECTRAL_WHITEN_H
#define RF_SPECTRAL_WHITEN_H

#include "backends/backend.h"
#include "core/tensor.h"

/* A term below this share of the largest is mostly rounding, and is raised only
 * by the factor that a term of just that size gets. */
#define RF_WHITEN_FLOOR 1e-3

/* Whether a tensor is a matrix of two terms or more, and can be decomposed. */
bool rf_whitens(const rf_tensor *t);

/* A step for a whole tensor to take. */
typedef struct {
    const rf_tensor *tensor;
    float *direction; /* of its shape */
    double rate;
} rf_stride;

/* Adds to each tensor, on the host, its rate times its whitened direction. One
 * that is no matrix, is zero or is not finite is added as it is. */
rf_status rf_add_whitened(const rf_stride *strides, size_t count,
                          const rf_backend *backend, rf_error *err);

#endif
