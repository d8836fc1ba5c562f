/* What is found of the updates before they are folded, and of the ranks' own
 * arithmetic. */
#include <math.h>

#include "aggregation/norms.h"
#include "backends/sentry.h"
#include "core/memory.h"
#include "server/engine/rank.h"

typedef struct {
    const double *examples;
    rf_verdict *verdicts;
} judge_call;

/* Takes the examples of an unsound update to 0. */
static rf_status find_unsound(rf_verdict *verdicts, double *examples,
                              const rf_rank *r, rf_error *err)
{
    rf_aggregation a = rf_rank_aggregation(r);
    size_t count = a.plan->client_count;
    double *faults = rf_malloc(count, sizeof *faults);
    rf_status st = faults ? rf_aggregate_measure(faults, &a, examples, err)
                          : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_ranks_maximum(r->engine.post.ranks, faults, count, err);
    for (size_t c = 0; st == RF_OK && c < count; c++) {
        const rf_tensor *unsound =
            faults[c] > 0 ? &a.model->tensors[(size_t)faults[c] - 1] : NULL;
        examples[c] = unsound ? 0 : examples[c];
        if (verdicts)
            verdicts[c] = (rf_verdict){unsound};
    }
    free(faults);
    return st;
}

/* The sums go in the model's order, whoever owns the tensors. */
static void add_up_norms(rf_verdict *verdict, const rf_model *model,
                         const rf_squares *squares)
{
    rf_squares sums[RF_PARTS] = {0};
    for (size_t layer = 0; layer < model->count; layer++) {
        bool trains = rf_tensor_trains(&model->tensors[layer]);
        rf_squares *sum = &sums[trains ? RF_OF_WEIGHTS : RF_OF_BUFFERS];
        sum->of_layer += squares[layer].of_layer;
        sum->of_values += squares[layer].of_values;
    }
    for (size_t part = 0; part < RF_PARTS; part++)
        verdict->norms[part] = sqrt(sums[part].of_layer);
    verdict->distance = sqrt(sums[RF_OF_WEIGHTS].of_values);
}

static rf_status find_norms(rf_verdict *verdicts, const double *examples,
                            const rf_rank *r, rf_error *err)
{
    rf_aggregation a = rf_rank_aggregation(r);
    size_t clients = a.plan->client_count, layers = a.model->count;
    rf_squares *squares = rf_calloc(clients * layers, sizeof *squares);
    rf_status st = squares
                       ? rf_aggregate_norms(squares, &a, r->round.settings.rule,
                                            examples, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK)
        st = rf_ranks_maximum(r->engine.post.ranks, (double *)squares,
                              2 * clients * layers, err);
    for (size_t c = 0; st == RF_OK && verdicts && c < clients; c++)
        add_up_norms(&verdicts[c], a.model, squares + c * layers);
    free(squares);
    return st;
}

static rf_status set_bounds(rf_verdict *verdicts, const double *examples,
                            rf_rank *r, rf_error *err)
{
    const rf_settings *s = &r->round.settings;
    const rf_plan *plan = r->round.plan;
    rf_recipe recipe = rf_settings_recipe(s, r->round.number);
    rf_sgd_limits sgd = {recipe.rate * recipe.clip_norm, recipe.momentum,
                         recipe.epochs, recipe.batch};
    double pace = rf_settings_pace(s, r->round.number) *
                  rf_settings_boost(s, r->round.number);
    if (!rf_settings_private(s))
        return rf_guard_judge(verdicts, &r->engine.guard,
                              &(rf_lineup){s->guard, pace, plan->client_count,
                                           plan->keeps, examples, sgd},
                              err);
    for (size_t c = 0; c < plan->client_count; c++)
        verdicts[c].excess = verdicts[c].norms[RF_OF_WEIGHTS] / s->privacy.clip;
    return RF_OK;
}

rf_status rf_obey_judge(rf_rank *r, void *call, rf_error *err)
{
    const judge_call *c = call ? call : &(judge_call){0};
    bool clips = rf_settings_clips(&r->round.settings);
    double *examples;
    rf_status st = rf_rank_share(&examples, r, c->examples, err);
    if (st == RF_OK)
        st = find_unsound(c->verdicts, examples, r, err);
    if (st == RF_OK && clips)
        st = find_norms(c->verdicts, examples, r, err);
    if (st == RF_OK && clips && c->verdicts)
        st = set_bounds(c->verdicts, examples, r, err);
    free(examples);
    return st;
}

rf_status rf_engine_judge(rf_verdict *verdicts, rf_engine *engine,
                          const double *examples, rf_error *err)
{
    return rf_engine_order(engine, rf_obey_judge,
                           &(judge_call){examples, verdicts}, err);
}

rf_status rf_obey_faults(rf_rank *r, void *call, rf_error *err)
{
    const rf_post *post = &r->engine.post;
    rf_fault_counts own = rf_sentry_collect(post->backend->sentry);
    for (size_t rank = 0; rank < post->ranks->size; rank++) {
        rf_fault_counts counts = own;
        RF_TRY(rf_carry(rf_rank_route(r, rank, RF_LEADER), &counts,
                        sizeof counts, err));
        if (call)
            rf_fault_counts_add(call, &counts);
    }
    return RF_OK;
}

rf_status rf_engine_faults(rf_fault_counts *out, rf_engine *engine,
                           rf_error *err)
{
    *out = (rf_fault_counts){0};
    return engine->post.backend->sentry
               ? rf_engine_order(engine, rf_obey_faults, out, err)
               : RF_OK;
}
