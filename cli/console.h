/* What the user sees: results on standard output, all else on standard error.
 */
#ifndef RF_CLI_CONSOLE_H
#define RF_CLI_CONSOLE_H

#include "server/metrics.h"

/* Makes each line one write, so that those of several processes never mix. */
void console_open(void);

/* Until it is called with NULL, this thread's notes and warnings go to `log`
 * instead, and there is no bar. */
void console_divert(rf_log_fn *log);

/* Each prints one line, from any thread, in which the user's text cannot drive
 * the terminal. */
void console_note(const char *format, ...) RF_PRINTF(1, 2);
void console_warn(const char *format, ...) RF_PRINTF(1, 2);
void console_error(const rf_error *err);

/* A row of a result's table, after its label if that is not empty. */
void console_row(const char *label, const char *format, ...) RF_PRINTF(2, 3);

/* Prints and releases a result; NULL means that memory ran out. */
rf_status console_json(json_t *result, rf_error *err);

/* A bar on a terminal, and otherwise a plain line now and then. */
typedef struct {
    uint64_t first, last; /* the rounds done at the start, and at the end */
    double started_s, shown_s;
    rf_evaluation score; /* the latest */
    bool among_others;   /* lines of a log, so there is no bar */
} progress;

progress progress_start(uint64_t rounds_done, uint64_t rounds,
                        bool among_others);
void progress_show(progress *p, const rf_metrics *metrics);

/* The same for things other than rounds. */
void progress_count(progress *p, uint64_t done, const char *format, ...)
    RF_PRINTF(3, 4);

#endif
