/* The words for this folder's choices, apart so that refract-client can read
 * any run file without the code behind them. */
#include "server/probes.h"
#include "server/settings.h"

const char *const rf_attack_names[] = {"scale", "noise", "sign", "labels",
                                       NULL};
const char *const rf_probe_names[] = {"cut", "spectrum", "alignment", NULL};
const char *const rf_schedule_names[] = {"cosine", "constant", NULL};
const char *const rf_residual_names[] = {"none", "frozen", NULL};
