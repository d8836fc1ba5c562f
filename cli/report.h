#ifndef RF_CLI_REPORT_H
#define RF_CLI_REPORT_H

#include "core/error.h"

/* Writes the report.html of a run or a sweep, in its own folder. */
rf_status report_in_place(const char *folder, rf_error *err);

#endif
