/* Turns a round's updates into the next model, in two passes over them:
 * measure, so that unsound ones can be left out, and then fold. Sums follow the
 * plan's order of clients, and sizes of blocks follow the plan alone. */
#ifndef RF_AGGREGATION_AGGREGATE_H
#define RF_AGGREGATION_AGGREGATE_H

#include "backends/backend.h"
#include "core/plan.h"

typedef enum {
    RF_FEDHM,   /* the mean of the trained shards */
    RF_FACTORS, /* each term becomes the mean of its holders' factors */
    RF_DELTA,   /* the model plus the mean change of the shards */

    /* RF_DELTA, of a model that rf_aggregate_truncate has cut. */
    RF_TRUNCATED,

    /* RF_TRUNCATED, of one update for each class: the mean of its members'
     * factors. They must all hold the leading terms. */
    RF_CLASS_MEANS,
} rf_rule;

static inline bool rf_rule_truncates(rf_rule rule)
{
    return rule == RF_TRUNCATED || rule == RF_CLASS_MEANS;
}

extern const char *const rf_rule_names[]; /* ends with NULL */

/* Where updates are kept. `read` points `*values` at some of what `client`
 * trained of one tensor, laid out as rf_tensor's `data` with the plan's number
 * of terms. It may put them in `scratch`, which has room. Threads call it at
 * once. */
typedef struct {
    rf_status (*read)(const void **values, void *scratch, void *context,
                      size_t client, size_t layer, rf_span span, rf_error *err);
    void *context;
} rf_updates;

/* Reads from shards in memory, one for each client of the plan. */
rf_updates rf_updates_in_memory(rf_model **shards);

typedef struct {
    rf_model *model;
    rf_array *weights; /* by tensor: a factor tensor's values, pushed */
    const rf_plan *plan;
    const rf_updates *updates;
    const size_t *layers; /* the tensors to work on, largest first */
    size_t layer_count;
    const rf_backend *backend;

    /* By client, unless NULL: it is folded as if it had made only this part of
     * its change to what it was sent. The second, unless NULL, takes the place
     * of the first for buffers. A client whose scale is under 1 has no say in
     * tensors of integers. */
    const double *scales, *buffer_scales;
} rf_aggregation;

/* For each client with examples, sets faults[client] to one more than the last
 * tensor that is not finite or would overflow when multiplied out, or to 0. */
rf_status rf_aggregate_measure(double *faults, const rf_aggregation *a,
                               const double *examples, rf_error *err);

/* Shares in proportion to examples * keep^capacity_weight, summing to 1.
 * Returns false, with all of them 0, if no client has examples. The two arrays
 * may be one. */
bool rf_aggregate_shares(double *shares, const rf_plan *plan,
                         const double *examples, double capacity_weight);

/* Changes the layers in place, on the host and in the back end. A client whose
 * share is 0 is never read. Under RF_DELTA, and the rules that build on it, the
 * shares need not sum to 1. After a failure the values are undefined. */
rf_status rf_aggregate_fold(const rf_aggregation *a, rf_rule rule,
                            const double *shares, rf_error *err);

/* A term shrinks by `rate` times the share of the clients that lack it. */
typedef struct {
    double rate;

    /* What the plan's terms leave of a layer is not dropped, but fades like a
     * term that just the clients of whole layers hold. */
    bool keeps_tail;
} rf_fade;

/* Replaces each layer that has terms in the plan with the sum of those, faded,
 * on the host and in the back end. */
rf_status rf_aggregate_truncate(const rf_aggregation *a, const double *shares,
                                rf_fade fade, rf_error *err);

/* Under RF_FACTORS, clients of whole layers cannot mix with sharded ones. */
rf_status rf_rule_check(rf_rule rule, rf_keep least, rf_keep most,
                        rf_error *err);

#endif
