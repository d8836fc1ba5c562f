/* The checks of `make gpu-check`. Each returns RF_OK, or says what was wrong.
 */
#ifndef RF_BENCH_GPU_CHECK_H
#define RF_BENCH_GPU_CHECK_H

#include <float.h>
#include <math.h>

#include "backends/module.h"
#include "bench/gpu/network.h"

/* A check that could not be made, for the reason in its message. */
#define SKIPPED RF_EDECLINED

typedef struct {
    const rf_cuda_module *cuda;
    size_t device, device_count;
    rf_backend gpu, reference;
    size_t shrink; /* what the sides of large layers are divided by */
} subject;

/* A bound on the relative error of a float32 sum of `terms` products, against
 * the sum of their sizes. Independent roundings grow as the root of their
 * number (Higham and Mary, 2019), and this allows 16 times that. */
static inline double rounding(size_t terms)
{
    return 16 * sqrt((double)terms) * (FLT_EPSILON / 2);
}

/* NaN fails, and so does a tolerance that would pass anything. */
static inline rf_status within(double error, double tolerance, const char *what,
                               rf_error *err)
{
    if (!(fabs(error) <= tolerance && isfinite(tolerance)))
        return rf_fail(err, RF_ENUMERIC, "%s is off by %.3g; %.3g is allowed",
                       what, fabs(error), tolerance);
    return RF_OK;
}

/* `variant` is what its entry in the table of checks gives it. */
typedef rf_status check_fn(const subject *s, int variant, rf_error *err);

check_fn check_transfers, check_overlap, check_large_product;
check_fn check_orthogonalize, check_large_fold;
check_fn check_products;             /* the variant: with TF32 */
check_fn check_svd, check_large_svd; /* the variant: a route */
check_fn check_rule;                 /* the variant: an rf_rule */
check_fn check_false_alarms;
check_fn check_collectives, check_breaking, check_sharing;

/* By a random probe: that a layer's spectrum is one, and that its terms, if
 * `terms` is not NULL, multiply out to the layer's projection on its basis. */
rf_status probe_svd(const rf_spectrum *s, const rf_terms *terms, route by,
                    rf_error *err);

/* By some of its entries: that each layer is the mean of the shards. */
rf_status probe_mean(const network *net, const cohort *c, rf_error *err);

/* Prints the times of each set of layers, beside PyTorch's. */
rf_status report_times(const subject *s, rf_error *err);

#endif
