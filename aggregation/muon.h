/* The server optimisers that whiten a matrix's step. Beside the momentum, each
 * keeps one number for a tensor. */
#ifndef RF_AGGREGATION_MUON_H
#define RF_AGGREGATION_MUON_H

#include "aggregation/optimizer.h"

/* That number under RF_SCALED_MUON, until the first step. */
#define RF_NORM_UNKNOWN (-1.0F)

/* rf_server_step, for RF_MUON and RF_SCALED_MUON. */
rf_status rf_muon_step(const rf_change *changes, size_t count,
                       const rf_server_optimizer *optimizer,
                       const rf_backend *backend, rf_error *err);

#endif
