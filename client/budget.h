/* Keeps a device inside its budget_bytes. It joins a class by the run's
 * outline, and then fits each task to the shard and the examples in hand. */
#ifndef RF_CLIENT_BUDGET_H
#define RF_CLIENT_BUDGET_H

#include "client/capacity.h"
#include "client/config.h"
#include "client/task.h"

/* The largest class that fits, up to the keep option. It calls the data
 * callback, if there is one, as the examples count too. */
rf_status rf_budget_choose_class(rf_fit *out, rf_outline *outline,
                                 const rf_config *config, rf_error *err);

/* Sets the task's micro-batch; RF_EDECLINED if none is small enough. */
rf_status rf_budget_fit_task(rf_task *task, bool trains, const rf_local *local,
                             const rf_config *config, rf_error *err);

/* Gives what has been freed back to the system, if there is a budget. */
void rf_budget_tidy(const rf_config *config);

#endif
