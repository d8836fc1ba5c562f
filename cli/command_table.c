#include "cli/commands.h"

const command *const command_table[] = {
    &simulate_command, &sweep_command,  &report_command,  &launch_command,
    &serve_command,    &client_command, &status_command,  &invite_command,
    &devices_command,  &plan_command,   &data_command,    &eval_command,
    &predict_command,  &export_command, &certify_command, &spectrum_command,
    &shard_command,    &merge_command,  &doctor_command,  NULL};
