/* The commands; each has a file of its own. */
#ifndef RF_CLI_COMMANDS_H
#define RF_CLI_COMMANDS_H

#include "cli/workbench.h"

typedef rf_status command_fn(workbench *w, rf_error *err);

typedef struct {
    const char *name;
    unsigned id;
    command_fn *run;
    const char *operands, *summary, *details;
    const char *examples[4];
} command;

extern const command command_table[]; /* ends with a row of zeros */

command_fn run_simulate, run_serve, run_launch, run_client, run_status,
    run_invite, run_devices, run_eval, run_export, run_spectrum, run_shard,
    run_merge, run_data, run_predict, run_sweep, run_plan, run_certify,
    run_report, run_doctor;

void help_overview(void);
rf_status help_command(const command *c, rf_error *err);
rf_status help_markdown(rf_error *err); /* docs/commands.md */

#endif
