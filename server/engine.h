/* The server's mathematics on one model: from weights to a plan, and from
 * updates back to weights.
 *
 * Each tensor is held and worked on by the one rank that owns it. The leader
 * calls these functions as if it were alone, and the other ranks do their parts
 * from within rf_engine_follow. Results are the same for any number of ranks.
 * With more than one, a failure breaks the job, so that all later calls fail.
 */
#ifndef RF_SERVER_ENGINE_H
#define RF_SERVER_ENGINE_H

#include "aggregation/guard.h"
#include "backends/collectives.h"
#include "client/task.h"
#include "nn/evaluate.h"
#include "server/settings.h"

/* What a rank works with. All of it is borrowed. */
typedef struct {
    const rf_backend *backend;
    const rf_collectives *ranks;
    const atomic_bool *cancel; /* stops training and evaluation; or NULL */

    /* A round's updates wait in memory if they take no more than this many
     * bytes, or if there is no folder; otherwise in a nameless file there. */
    size_t spill_bytes;
    const char *spill_folder;
} rf_post;

typedef struct {
    /* Borrowed. Its roles must not change, nor its values but here. Tensors
     * that other ranks own are away, and reading one is a call of the engine.
     */
    rf_model *model;
    rf_post post;
    rf_model *moments; /* likewise, with the owners of their tensors; or NULL */

    size_t *owners; /* by tensor */
    size_t *owned;  /* this rank's tensors, costliest first */
    size_t owned_count;
    rf_array *weights; /* by tensor: the factor tensors that this rank owns */

    rf_guard guard; /* the leader's, from round to round */
} rf_engine;

/* The model's tensors must be whole and finite. Each goes to its owner, a block
 * at a time if it is away, and those of other ranks are lost with the engine. A
 * second engine must be destroyed before the first is used again. */
rf_status rf_engine_create(rf_engine **out, rf_model *model,
                           const rf_post *post, rf_error *err);
void rf_engine_destroy(rf_engine *engine);

/* Gives it the state, as rf_moments_open has it, that a fold needs if its
 * settings have a server optimiser. */
rf_status rf_engine_adopt_moments(rf_engine *engine, rf_model *moments,
                                  rf_error *err);

/* The life of every rank but the leader, until that dismisses them. */
rf_status rf_engine_follow(const rf_post *post, rf_error *err);
void rf_engine_dismiss(const rf_collectives *ranks);

/* ---- From the model to shards -------------------------------------------- */

/* Every singular value of the factor tensors, descending, one tensor after
 * another in the model's order; to be freed. */
rf_status rf_engine_spectra(double **out, rf_engine *engine,
                            rf_svd_method method, rf_error *err);

/* Decomposes the model and samples each member's terms. A layer of the plan has
 * its draws at once, and its factors once it has been reached, so that a caller
 * can put those away before the next are made. Layers are reached in the
 * model's order. The caller destroys the plan, once the round is over. */
rf_status rf_engine_draw(rf_plan **out, rf_engine *engine,
                         const rf_settings *settings, uint64_t round,
                         const rf_member *members, size_t count, rf_error *err);
rf_status rf_engine_reach(rf_engine *engine, size_t layer, rf_error *err);

/* Both, for every layer. */
rf_status rf_engine_deal(rf_plan **out, rf_engine *engine,
                         const rf_settings *settings, uint64_t round,
                         const rf_member *members, size_t count, rf_error *err);

/* The Top-n shard, under the budget that the model records: what a device of
 * this capacity deploys. */
rf_status rf_engine_truncate(rf_model **out, rf_engine *engine, rf_keep keep,
                             rf_error *err);

/* ---- Getting the updates to the owners, one way or the other ------------- */

/* They have come from outside. Clients without examples are not read. The plan
 * and the updates must last until the fold. */
rf_status rf_engine_deliver(rf_engine *engine, const rf_settings *settings,
                            uint64_t round, const rf_plan *plan,
                            const rf_updates *updates, const double *examples,
                            rf_error *err);

typedef struct {
    rf_status status; /* RF_OK, RF_EDECLINED, RF_ENUMERIC or RF_ENETWORK */
    rf_report report;
    char *why; /* with the middle two; to be freed */
} rf_reply;

/* The members of the round that was just drawn train here, each on its entry of
 * `contexts`. With rf_train_locally they are dealt to the ranks, and must share
 * one network; any other callback is called on this thread, seat by seat.
 * `answers` start zeroed. `conducts` are by seat, or NULL if all are honest;
 * one that is RF_UNHEARD does not train, and its status is RF_ENETWORK. */
rf_status rf_engine_train(rf_reply *answers, rf_engine *engine,
                          rf_train_fn *train, void *const *contexts,
                          const rf_conduct *conducts, rf_error *err);

/* ---- From updates to the model ------------------------------------------- */

/* Finds the unsound updates and, if the settings clip, every other's excess.
 * Clients without examples are not read. */
rf_status rf_engine_judge(rf_verdict *verdicts, rf_engine *engine,
                          const double *examples, rf_error *err);

/* Folds in the sound updates of the clients with examples, and ends the round.
 * With none the model stays as it is, but for a private round's noise. After a
 * failure its values are undefined. */
rf_status rf_engine_fold(rf_engine *engine, const double *examples,
                         const rf_verdict *verdicts, rf_error *err);

/* Both in turn. */
rf_status rf_engine_aggregate(rf_verdict *verdicts, rf_engine *engine,
                              const double *examples, rf_error *err);

/* What every rank's sentry has counted since the last call. */
rf_status rf_engine_faults(rf_fault_counts *out, rf_engine *engine,
                           rf_error *err);

/* What rf_evaluate gives, with the examples dealt to the ranks. Unless
 * NULL, `predictions` are as rf_score_all leaves them. */
rf_status rf_engine_evaluate(rf_evaluation *out, rf_predictions *predictions,
                             rf_engine *engine, const rf_network *network,
                             const rf_examples *examples, rf_error *err);

#endif
