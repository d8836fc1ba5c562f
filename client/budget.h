/* Keeps a device inside its budget_bytes. It joins a class by the run's
 * outline, and then fits each task to the shard and the examples in hand. */
#ifndef RF_CLIENT_BUDGET_H
#define RF_CLIENT_BUDGET_H

#include "client/capacity.h"
#include "client/config.h"
#include "client/task.h"

/* What a server can make the built-in trainer allocate on a device that has set
 * no budget. The device's examples are not counted. */
#define RF_DEFAULT_BUDGET_BYTES ((uint64_t)1 << 30)

/* Of the examples that the data callback has just given. */
typedef struct {
    size_t examples;
    uint64_t peak_before; /* the process's, before they were read */
} rf_data_size;

/* The largest class that fits, up to the keep option. Without a network the
 * training is the caller's. */
rf_status rf_budget_choose_class(rf_fit *out, rf_outline *outline,
                                 const rf_network *network, rf_data_size data,
                                 const rf_config *config, rf_error *err);

/* The size of the largest parcel that a task could fit; UINT64_MAX if only
 * max_bytes limits it. */
uint64_t rf_budget_largest_parcel(const rf_config *config);

/* Sets the task's micro-batch; RF_EDECLINED if none is small enough. */
rf_status rf_budget_fit_task(rf_task *task, bool trains, const rf_local *local,
                             const rf_config *config, rf_error *err);

/* Gives what has been freed back to the system, if there is a budget. */
void rf_budget_tidy(const rf_config *config);

#endif
