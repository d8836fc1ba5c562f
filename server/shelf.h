/* Where a simulated round's updates wait for the fold: in memory while they are
 * few, and otherwise in a nameless file, so that memory follows the number of
 * threads and not that of the clients. */
#ifndef RF_SERVER_SHELF_H
#define RF_SERVER_SHELF_H

#include "aggregation/aggregate.h"

typedef struct rf_shelf rf_shelf;

/* It spills into `folder`, unless that is NULL, past `memory_bytes`. */
rf_status rf_shelf_create(rf_shelf **out, const rf_plan *plan,
                          const rf_model *model, size_t memory_bytes,
                          const char *folder, rf_error *err);
void rf_shelf_destroy(rf_shelf *shelf);

/* Takes the shard over, whatever the outcome. Threads may call it at once. */
rf_status rf_shelf_put(rf_shelf *shelf, size_t seat, rf_model *shard,
                       rf_error *err);

rf_updates rf_shelf_updates(rf_shelf *shelf);

#endif
