/* What `simulate`, `serve` and `launch` share: opening a run, scoring and
 * keeping each round, and telling the user. */
#ifndef RF_CLI_TRAINING_H
#define RF_CLI_TRAINING_H

#include "cli/console.h"
#include "cli/run.h"
#include "cli/views.h"

typedef struct {
    workbench *w;
    run run;
    rf_archive archive;
    progress progress;
    views views;
    rf_metrics latest; /* owns its scores, and has no review */
    const atomic_bool *interrupted;
    void *context; /* the command's */
} training;

/* Opens the run, has `drive` do whatever rounds are left, and reports. */
rf_status training_conduct(workbench *w,
                           rf_status (*drive)(training *t, rf_error *err),
                           rf_error *err);

/* The same for a host, which is left to report. */
rf_status training_conduct_for(host *h, workbench *w,
                               rf_status (*drive)(training *t, rf_error *err),
                               rf_error *err);

/* An observer's two callbacks, whose context is the training. */
void training_log(rf_log_level level, const char *line, void *context);
rf_status training_commit(void *context, rf_metrics *metrics, rf_error *err);

/* Serves the run. Unless NULL, `start` is called once devices can join, and
 * `supervise` as rf_service has it. */
rf_status training_serve(training *t,
                         rf_status (*start)(training *t, rf_error *err),
                         rf_supervise_fn *supervise, rf_error *err);

static inline bool training_is_over(const training *t)
{
    return t->run.rounds_done == t->w->options.settings.rounds ||
           rf_archive_is_final(&t->archive);
}

#endif
