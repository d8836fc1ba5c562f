/* The built-in trainer and evaluator, on the arrays of a data callback. */
#ifndef RF_CLIENT_ARRAYS_H
#define RF_CLIENT_ARRAYS_H

#include "client/config.h"
#include "client/task.h"
#include "transport/protocol.h"

/* rf_arrays has no size, so it cannot grow. */
typedef struct {
    rf_arrays arrays;
    rf_strings features; /* borrowed; by default those of the options */
} rf_named_arrays;

/* Calls the data callback for `network`, which is NULL while that is not known.
 */
rf_status rf_arrays_ask(rf_named_arrays *out, const rf_config *config,
                        const rf_network *network, rf_error *err);

/* RF_EINVAL if they do not fit the network, and RF_EDECLINED if they are empty.
 */
rf_status rf_arrays_check(const rf_named_arrays *own, const rf_network *network,
                          rf_error *err);

/* Lends the names of the arrays' features. `out` must be the very pointer that
 * a data callback was given. */
void rf_arrays_name_features(rf_arrays *out, rf_strings features);

/* Borrows the names of the model's features. `model` must be the very pointer
 * that a data callback was given. */
rf_strings rf_arrays_features(const rf_schema *model);

/* Borrows the network's names. */
rf_schema rf_network_schema(const rf_network *network);

/* Does a task with rf_train_locally or rf_evaluate_locally. Arrays that do not
 * fit are RF_EDECLINED too, and `why` is set for any such status. */
rf_status rf_arrays_work(rf_report *out, rf_decline *why, rf_task *task,
                         rf_train_fn *work, const rf_named_arrays *own,
                         const rf_network *network, const rf_config *config,
                         rf_error *err);

/* Makes a callback's status and message fit to pass on. Before the call, `err`
 * must hold RF_NO_REASON. */
rf_status rf_callback_result(rf_status st, rf_error *err);
#define RF_NO_REASON ((rf_error){"the callback gave no reason"})

#endif
