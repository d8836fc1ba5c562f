/* The server optimiser's state in a run's folder: optimizer-N.safetensors goes
 * with the model that ends round N. It is written before that model, and the
 * one before it removed after, so a committed model always has its own. */
#ifndef RF_SERVER_MOMENTS_H
#define RF_SERVER_MOMENTS_H

#include "aggregation/optimizer.h"
#include "core/model.h"

/* rf_moment_count tensors for each of the model's in turn, all away: empty for
 * one that does not train, and fresh before the first round. */
rf_status rf_moments_open(rf_model **out, const rf_model *model,
                          const rf_server_optimizer *optimizer,
                          const char *folder, uint64_t rounds_done,
                          rf_error *err);

/* Whether the folder lacks the moments of `round` but has a later round's, as
 * when the model has been replaced with an earlier one. */
bool rf_moments_are_later(const char *folder, uint64_t round);

/* Before and after the commit of `round`. Without moments they do nothing. */
rf_status rf_moments_save(const rf_model *moments, const char *folder,
                          uint64_t round, rf_error *err);
void rf_moments_prune(const rf_model *moments, const char *folder,
                      uint64_t round);

#endif
