/* The memory planner, with what the options say of a run. */
#ifndef RF_CLI_CAPACITY_H
#define RF_CLI_CAPACITY_H

#include "cli/workbench.h"
#include "client/capacity.h"

/* For a `refract client` with this budget, and the workbench's model. The
 * classes are those of --keep if that is given, and otherwise any ratio. */
rf_status capacity_choose(rf_fit *out, const workbench *w, uint64_t budget,
                          rf_error *err);

/* Turns the fleet of --memory into that of --keep. */
rf_status capacity_resolve_fleet(workbench *w, rf_error *err);

#endif
