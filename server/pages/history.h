/* A run's metrics as curves to plot, in bounded memory however long it is. */
#ifndef RF_SERVER_PAGES_HISTORY_H
#define RF_SERVER_PAGES_HISTORY_H

#include "formats/json.h"

/* A curve with more loses every other one, and always keeps its latest. */
#define RF_CURVE_POINTS 1024

typedef struct rf_history rf_history;

/* Begins with what a run's folder holds, which may be nothing. */
rf_status rf_history_read(rf_history **out, const char *folder, rf_error *err);
void rf_history_destroy(rf_history *history);

/* A line of metrics.jsonl, and one of evaluations.jsonl. A round's scores are
 * averaged by examples. */
void rf_history_add_round(rf_history *history, const json_t *record);
void rf_history_add_score(rf_history *history, const json_t *record);

/* A line of holdout.jsonl, which replaces any earlier one of its round. */
void rf_history_add_pooled(rf_history *history, const json_t *record);

/* The latest scores of each set, such as "test", with their `round`, matrices
 * and breakdowns; and the names of the `classes`. NULL without memory. */
json_t *rf_history_scores(const rf_history *history, bool names_devices);

/* The held-out scores of a capacity class, if the latest are of that round. */
const json_t *rf_history_pooled_class(const rf_history *history, uint64_t round,
                                      double keep);

/* The rounds that it has no record of, from a file of so many lines. */
uint64_t rf_history_gaps(const rf_history *history, uint64_t lines);

/* Each curve as a list of [round, value], by the name of its metric; or NULL
 * without memory. `bytes`, `bytes_dense` and `seconds` are running totals. */
json_t *rf_history_json(const rf_history *history);

#endif
