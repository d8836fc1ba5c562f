/* Checked products, on any back end. The sums are taken on the host, so a GPU
 * is checked by other hardware than itself. */
#ifndef RF_BACKENDS_SENTRY_H
#define RF_BACKENDS_SENTRY_H

#include <stdatomic.h>

#include "backends/backend.h"
#include "core/checksum.h"

/* TF32 keeps ten bits of each factor. */
#define RF_TF32_ERROR 0x1p-10

/* Start it zeroed but for the first two. */
struct rf_sentry {
    rf_fault_policy policy; /* not off */
    double input_error;     /* as rf_tolerance_of takes it */

    _Atomic uint64_t checks, suspects, confirmed;
    char first[sizeof((rf_fault_counts *)0)->first];
};

/* From any thread. */
void rf_sentry_confirm(rf_sentry *sentry, const char *name);

/* The counts since the last call, when nothing is being checked. */
rf_fault_counts rf_sentry_collect(rf_sentry *sentry);

/* The back end's `multiply`, and then a pull of each c. If it has a sentry, the
 * host must have what it has of each a and b, and of a c that is added to. */
rf_status rf_multiply(const rf_backend *backend, rf_product *jobs, size_t count,
                      rf_error *err);

#endif
