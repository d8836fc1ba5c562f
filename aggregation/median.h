/* The geometric median of a round's updates: the point with the least sum of
 * distances to them (Pillutla, Kakade and Harchaoui, 2022). It is a weighted
 * mean of the updates, so finding it is finding their shares, and any rule can
 * then fold them.
 *
 * Here an update is the change of the values that its client trained: whole
 * tensors, and the factors of its terms. A term that a client did not hold has
 * not changed. */
#ifndef RF_AGGREGATION_MEDIAN_H
#define RF_AGGREGATION_MEDIAN_H

#include "aggregation/aggregate.h"

/* Sets squares[client * model->count + layer], for the aggregation's trained
 * layers and the clients with a share, to the squared distance of the update
 * from the mean under those shares. */
rf_status rf_median_distances(double *squares, const rf_aggregation *a,
                              const double *shares, rf_error *err);

/* One step of Weiszfeld's iteration: each share that is not 0 becomes inverse
 * to its update's distance. Returns whether they have settled. */
bool rf_median_step(double *shares, const double *squares, size_t clients,
                    size_t layers);

/* Each step takes an outlier's pull down by the ratio of the outliers to the
 * rest, so that this many undo a factor of 10^12 from a fifth of the clients.
 */
#define RF_MEDIAN_STEPS 20

#endif
