/* The two halves of a fold: tensors that came back whole are summed on the
 * host, and then terms are multiplied out in the back end. */
#ifndef RF_AGGREGATION_FOLD_H
#define RF_AGGREGATION_FOLD_H

#include "aggregation/aggregate.h"

typedef struct {
    const rf_aggregation *a;
    rf_rule rule;
    const double *shares;
} rf_fold;

/* The scratch bytes that reading any client's update of a layer needs. */
size_t rf_largest_update(const rf_aggregation *a, size_t layer);

/* How many clients with a share hold a layer as terms, or else whole. */
size_t rf_fold_holders(const rf_fold *fold, size_t layer, bool as_terms);

rf_status rf_fold_whole(const rf_fold *fold, rf_error *err);
rf_status rf_fold_terms(const rf_fold *fold, rf_error *err);

#endif
