/* How far each client has moved from what it was sent. */
#ifndef RF_AGGREGATION_NORMS_H
#define RF_AGGREGATION_NORMS_H

#include "aggregation/aggregate.h"

/* Sets squares[client * model->count + layer], for the aggregation's layers and
 * the clients with examples, to the squared norm of the trained tensor less the
 * sent one. Of terms that is taken in float64, from two small Gram matrices.
 *
 * Factors can cancel in their product and still do harm: by rounding in the
 * fold, or under RF_FACTORS by meeting other clients'. Such an update counts by
 * that harm. */
rf_status rf_aggregate_norms(double *squares, const rf_aggregation *a,
                             rf_rule rule, const double *examples,
                             rf_error *err);

#endif
