/* Deals the terms of one layer to a round's clients. */
#ifndef RF_SAMPLING_DEAL_H
#define RF_SAMPLING_DEAL_H

#include "core/plan.h"
#include "sampling/sampler.h"
#include "sampling/strategy.h"

typedef struct {
    rf_strategy strategy;
    rf_sampler_kind sampler;
    uint64_t seed, round;
    const rf_member *members;
    size_t member_count;
    rf_designer designer;
    bool unscaled; /* every omega is 1, whatever the strategy says */

    /* By member, how many of the layer's terms it holds, which is the same for
     * all of a class; or NULL for the share that its keep ratio says. */
    const size_t *quotas;
    size_t leading;      /* so many first terms are listed, held or not */
    size_t cluster_size; /* unless 0, in place of each cluster's own */
} rf_dealer;

/* Fills in the draws of a fresh `layer`, and reserves its terms and sets their
 * indices. Members of one keep ratio form a cluster with its own distribution
 * over the `live` leading singular values; if those are too few, a member gets
 * them all and the null terms that follow. */
rf_status rf_deal_layer(rf_layer_plan *layer, const rf_dealer *dealer,
                        const rf_tensor *tensor, const double *values,
                        size_t live, rf_error *err);

#endif
