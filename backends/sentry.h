/* Checked products, on any back end. The sums are taken on the host, so a GPU
 * is checked by other hardware than itself. */
#ifndef RF_BACKENDS_SENTRY_H
#define RF_BACKENDS_SENTRY_H

#include <stdatomic.h>

#include "backends/backend.h"
#include "core/checksum.h"

/* TF32 keeps ten bits of each factor. */
#define RF_TF32_ERROR 0x1p-10

#define RF_SENTRY_SPARES 16

/* Start it zeroed but for the first two. */
struct rf_sentry {
    rf_fault_policy policy; /* not off */
    double input_error;     /* as rf_tolerance_of takes it */

    _Atomic uint64_t checks, suspects, confirmed;
    char first[sizeof((rf_fault_counts *)0)->first];

    /* Room that one product leaves for the next, as fresh pages cost more than
     * the sums do. */
    _Atomic(float *) spares[RF_SENTRY_SPARES];
};

/* Frees the spares, when nothing is being checked. */
void rf_sentry_rest(rf_sentry *sentry);

/* That, and returns the counts since the last call. */
rf_fault_counts rf_sentry_collect(rf_sentry *sentry);

/* From any thread. */
void rf_sentry_confirm(rf_sentry *sentry, const char *name);

/* The back end's `multiply`, and then a pull of each c. If it has a sentry, the
 * host must have what it has of each a and b, and of a c that is added to. */
rf_status rf_multiply(const rf_backend *backend, rf_product *jobs, size_t count,
                      rf_error *err);

#endif
