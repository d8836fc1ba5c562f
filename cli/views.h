/* What a run's folder holds for people to look at: report.html, and a log for
 * TensorBoard. Both follow from the metrics and can be made again, so a failure
 * here is a warning and never ends a run. */
#ifndef RF_CLI_VIEWS_H
#define RF_CLI_VIEWS_H

#include "formats/tensorboard.h"
#include "server/metrics.h"

typedef struct {
    const char *folder; /* borrowed */
    rf_events *events;  /* NULL once it has failed */
    double reported_s;
    bool advanced;
} views;

/* Brings the log up to `rounds_done`. */
views views_open(const char *folder, uint64_t rounds_done);

/* A round is committed. The report follows about once a minute, and `at_once`.
 */
void views_update(views *v, const rf_metrics *metrics, bool at_once);

void views_report(views *v);

/* Writes the report a last time, unless it is current. */
void views_close(views *v);

#endif
