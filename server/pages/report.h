/* Runs in plots, as one HTML file that needs no network. */
#ifndef RF_SERVER_PAGES_REPORT_H
#define RF_SERVER_PAGES_REPORT_H

#include "formats/json.h"

#define RF_REPORT_FILE "report.html"

/* Reads a run's folder into its entry for a report, and says how many rounds
 * its metrics lack. The run may still be going. */
rf_status rf_report_read_run(json_t **out, uint64_t *gaps, const char *folder,
                             const char *name, rf_error *err);

/* `runs` is a list of those. It replaces only an empty file or another report.
 * Only its owner can read one that is `secret`. */
rf_status rf_report_write(const char *path, const json_t *runs, bool secret,
                          rf_error *err);

#endif
