/* From an option's text to its field. Counts are size_t, and seeds, times (in
 * milliseconds) and sizes (in bytes) are uint64_t. */
#ifndef RF_CLI_OPTION_VALUES_H
#define RF_CLI_OPTION_VALUES_H

#include "cli/options.h"

parse_fn as_text, as_switch, as_seed, as_count, as_real, as_fraction, as_choice,
    as_probes, as_svd, as_fleet, as_partition, as_scaling, as_extent,
    as_address, as_url, as_part, as_time, as_size, as_budgets, as_processors;

#endif
