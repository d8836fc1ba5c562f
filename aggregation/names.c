/* The words for this folder's choices, apart so that refract-client can read
 * any run file without the code behind them. */
#include "aggregation/aggregate.h"
#include "aggregation/optimizer.h"

const char *const rf_rule_names[] = {"fedhm",     "factors",     "delta",
                                     "truncated", "class-means", NULL};
const char *const rf_server_optimizer_names[] = {
    "none", "fedavgm", "fedadam", "fedyogi", "muon", "scaled-muon", NULL};
