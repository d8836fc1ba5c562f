/* A simulation inside another program, which may bring its own trainer. */
#ifndef RF_CLI_HOST_H
#define RF_CLI_HOST_H

#include "cli/workbench.h"

typedef struct {
    const atomic_bool *alarm; /* the crew's, in place of signals */

    /* Each may be NULL. With `train` the run has no data and no network; its
     * context is the client's number, a size_t, and threads call it at once.
     * `evaluate` is given a copy of the whole model, and stands for the test
     * set. With `train` and a holdout it is also given each client's own cut,
     * and that client's number as its context. */
    rf_train_fn *train, *evaluate;

    /* Stands for --init, unless it is NULL. A new run takes it over. */
    rf_model *start;
} host;

/* `refract simulate`, but with no report and no signal handler. */
rf_status simulate_for(host *h, workbench *w, rf_error *err);

#endif
