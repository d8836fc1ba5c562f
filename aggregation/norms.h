/* How far each client has moved from what it was sent. */
#ifndef RF_AGGREGATION_NORMS_H
#define RF_AGGREGATION_NORMS_H

#include "aggregation/aggregate.h"

/* Two squared norms of a trained tensor less the sent one. They are the same
 * unless it is held as terms. */
typedef struct {
    /* Taken in float64, from two small Gram matrices. Factors can cancel in
     * their product and still do harm: by rounding in the fold, or by
     * meeting other clients' in a mean of factors. Such an update counts by
     * that harm. */
    double of_layer;
    double of_values; /* of the factors themselves, which are what SGD moves */
} rf_squares;

/* Sets squares[client * model->count + layer], for the aggregation's layers and
 * the clients with examples. */
rf_status rf_aggregate_norms(rf_squares *squares, const rf_aggregation *a,
                             rf_rule rule, const double *examples,
                             rf_error *err);

#endif
