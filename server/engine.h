/* The server's mathematics on one model: from weights to a plan, and from
 * updates back to weights. Each layer is worked on by the rank that owns it and
 * then shared, so every rank makes every call. */
#ifndef RF_SERVER_ENGINE_H
#define RF_SERVER_ENGINE_H

#include "backends/collectives.h"
#include "server/settings.h"
#include "spectral/svd.h"

typedef struct {
    /* Borrowed. The model's roles must not change, nor its values but here. */
    rf_model *model;
    const rf_backend *backend;
    const rf_collectives *ranks;

    size_t *owners; /* by tensor */
    size_t *owned;  /* this rank's tensors, costliest first */
    size_t owned_count;
    rf_array *weights; /* by tensor: the factor tensors that this rank owns */
} rf_engine;

/* The model's tensors must be whole and finite. */
rf_status rf_engine_create(rf_engine **out, rf_model *model,
                           const rf_backend *backend,
                           const rf_collectives *ranks, rf_error *err);
void rf_engine_destroy(rf_engine *engine);

/* Every singular value of the factor tensors, descending, one tensor after
 * another in the model's order; to be freed. */
rf_status rf_engine_spectra(double **out, const rf_engine *engine,
                            rf_error *err);

/* Decomposes the model and samples each member's terms. */
rf_status rf_engine_deal(rf_plan **out, const rf_engine *engine,
                         const rf_settings *settings, uint64_t round,
                         const rf_member *members, size_t count, rf_error *err);

/* The same in steps, so that a caller can put each layer's factors away before
 * the next are made. A layer of the plan has its draws at once, and its factors
 * once it has been reached; layers are reached in the model's order. */
typedef struct rf_dealing rf_dealing;
rf_status rf_dealing_create(rf_dealing **out, rf_plan **plan,
                            const rf_engine *engine,
                            const rf_settings *settings, uint64_t round,
                            const rf_member *members, size_t count,
                            rf_error *err);
rf_status rf_dealing_reach(rf_dealing *dealing, size_t layer, rf_error *err);
void rf_dealing_destroy(rf_dealing *dealing); /* but not its plan */

/* The Top-n shard: the model that a device of this capacity deploys. */
rf_status rf_engine_truncate(rf_model **out, const rf_engine *engine,
                             rf_keep keep, rf_error *err);

/* Sets unsound[client] to a tensor whose update is not finite or would
 * overflow, or to NULL. Clients without examples are not read. */
rf_status rf_engine_measure(const rf_tensor **unsound, const rf_engine *engine,
                            const rf_plan *plan, const rf_updates *updates,
                            const double *examples, rf_error *err);

/* Folds in the updates of the clients with examples; with none, the model
 * stays as it is. After a failure its values are undefined. */
rf_status rf_engine_fold(const rf_engine *engine, const rf_settings *settings,
                         const rf_plan *plan, const rf_updates *updates,
                         const double *examples, rf_error *err);

/* Both in turn, leaving the unsound updates out. */
rf_status rf_engine_aggregate(const rf_tensor **unsound,
                              const rf_engine *engine,
                              const rf_settings *settings, const rf_plan *plan,
                              const rf_updates *updates, const double *examples,
                              rf_error *err);

/* Fails on every rank if `st` is a failure on any, so that none goes on to
 * wait for one that has stopped. */
rf_status rf_engine_agree(const rf_engine *engine, rf_status st, rf_error *err);

static inline rf_status rf_engine_share(const rf_engine *engine, size_t layer,
                                        void *bytes, size_t count,
                                        rf_error *err)
{
    return engine->ranks->broadcast(engine->ranks, bytes, count,
                                    engine->owners[layer], err);
}

#endif
