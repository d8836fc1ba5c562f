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
    const char *examples[4]; /* ends with NULL */
} command;

extern const command simulate_command, sweep_command, report_command,
    launch_command, serve_command, client_command, status_command,
    invite_command, devices_command, plan_command, data_command, eval_command,
    predict_command, export_command, certify_command, spectrum_command,
    shard_command, merge_command, doctor_command;

/* In the order of the help; it ends with NULL. */
extern const command *const command_table[];

command_fn run_simulate; /* which a sweep's children call */

#define FASHION_MNIST "/usr/share/datasets/fashion-mnist" /* for examples */

#endif
