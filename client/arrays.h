/* The built-in trainer and evaluator, on the arrays of a data callback. */
#ifndef RF_CLIENT_ARRAYS_H
#define RF_CLIENT_ARRAYS_H

#include "client/config.h"
#include "client/task.h"

/* Calls the data callback for `network`, which is NULL before joining, and
 * checks the schema that it gives. */
rf_status rf_arrays_ask(rf_arrays *out, const rf_client_options *options,
                        const rf_network *network, rf_error *err);

/* Borrows the names of the model's features. `model` must be the very pointer
 * that a data callback was given. */
rf_strings rf_arrays_features(const rf_schema *model);

/* Borrows the network's names. */
rf_schema rf_network_schema(const rf_network *network);

/* Does a task with rf_train_locally or rf_evaluate_locally. */
rf_status rf_arrays_work(rf_report *out, rf_task *task, rf_train_fn *work,
                         const rf_config *config, rf_error *err);

/* Makes a callback's status and message fit to pass on. Before the call, `err`
 * must hold RF_NO_REASON. */
rf_status rf_callback_result(rf_status st, rf_error *err);
#define RF_NO_REASON ((rf_error){"the callback gave no reason"})

#endif
