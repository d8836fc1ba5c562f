/* The two halves of a fold: tensors that came back whole are summed on the
 * host, and then terms are multiplied out in the back end. */
#ifndef RF_AGGREGATION_FOLD_H
#define RF_AGGREGATION_FOLD_H

#include "aggregation/aggregate.h"

typedef struct {
    const rf_aggregation *a;
    rf_rule rule; /* RF_TRUNCATED is only the cut, before the fold */
    const double *shares;
    rf_fade fade;
} rf_fold;

static inline double rf_fold_scale(const rf_fold *fold, size_t client)
{
    return fold->a->scales ? fold->a->scales[client] : 1;
}

/* The scratch bytes that reading terms needs, or a block of a whole tensor: of
 * any client in one layer, and of one client in any. */
size_t rf_largest_update(const rf_aggregation *a, size_t layer);
size_t rf_largest_update_of(const rf_aggregation *a, size_t client);

/* All the terms that a client trained of a layer. */
rf_status rf_read_terms(const float **values, void *scratch,
                        const rf_aggregation *a, size_t client, size_t layer,
                        rf_error *err);

/* How many clients with a share hold a layer as terms, or else whole. */
size_t rf_fold_holders(const rf_fold *fold, size_t layer, bool as_terms);

/* The terms of one class, as rows: (terms, rows) and (terms, cols). */
typedef struct {
    float *u, *v;
    double share; /* of its members together */
} rf_class_mean;

/* Whether a client is the first of its class that has a share. */
bool rf_fold_leads_class(const rf_fold *fold, size_t client);

/* Fills `mean` for the class that this client leads. A member counts by its
 * share, and one that is clipped is taken back toward what it was sent. */
rf_status rf_fold_class(rf_class_mean *mean, void *scratch, const rf_fold *fold,
                        size_t leader, size_t layer, rf_error *err);

rf_status rf_fold_whole(const rf_fold *fold, rf_error *err);
rf_status rf_fold_terms(const rf_fold *fold, rf_error *err);

#endif
