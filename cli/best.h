/* A run's best model, as the user hears of it. */
#ifndef RF_CLI_BEST_H
#define RF_CLI_BEST_H

#include "cli/options.h"

/* Given a round's line of metrics before it is committed, fails if that shows
 * that the run will never have the score that it is to choose by. */
rf_status best_check_score(const rf_archive *archive, const json_t *record,
                           rf_error *err);

/* Logs why a finished run has stopped early, or that it could not choose. */
void best_announce(const rf_archive *archive, const options *o);

/* A finished run's summary gets keys, or rows. */
rf_status best_add_to_summary(json_t **summary, const rf_archive *archive,
                              rf_error *err);
rf_status best_show(const rf_archive *archive, rf_error *err);

/* The checkpoint that `path` stands for when a model is put to use. That is the
 * best model if it is the folder of a run with --best or --patience. */
rf_status best_locate(rf_path *out, const char *path, bool quiet,
                      rf_error *err);

#endif
