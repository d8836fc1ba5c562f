/* What each scheme of fault checks costs, layer by layer. */
#ifndef RF_BENCH_OVERHEAD_H
#define RF_BENCH_OVERHEAD_H

#include "aggregation/aggregate.h"
#include "nn/network.h"

/* Each prints a line of JSON: a list of layers, with the seconds of every turn
 * under every scheme. */

/* Of a forward pass over `batch` examples, or with 0 over a micro-batch. */
rf_status overhead_of_inference(const rf_network *network,
                                const rf_model *shard, const rf_dataset *data,
                                size_t batch, size_t turns, rf_error *err);

/* Of the products that rebuild the factorised layers under `fedhm`. */
rf_status overhead_of_fold(const rf_aggregation *a, const double *shares,
                           size_t turns, rf_error *err);

#endif
