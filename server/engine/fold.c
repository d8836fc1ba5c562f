/* Each owner weighs the updates, and makes its tensors of the next model. */
#include <math.h>

#include "aggregation/median.h"
#include "aggregation/noise.h"
#include "core/memory.h"
#include "server/engine/rank.h"

rf_aggregation rf_rank_aggregation(const rf_rank *r)
{
    const rf_engine *e = &r->engine;
    return (rf_aggregation){e->model,          e->weights, r->round.plan,
                            &r->round.updates, e->owned,   e->owned_count,
                            e->post.backend};
}

static rf_status remember(void *changes, size_t job, size_t worker,
                          rf_error *err)
{
    rf_change *c = (rf_change *)changes + job;
    size_t count = rf_tensor_values(c->tensor, 0);
    c->before = rf_malloc(count, sizeof *c->before);
    return c->before
               ? rf_tensor_read(c->before, c->tensor, (rf_span){0, count}, err)
               : rf_fail_nomem(err);
}

static rf_status push_layers(const rf_aggregation *a, rf_error *err)
{
    for (const size_t *layer = a->layers; layer < a->layers + a->layer_count;
         layer++)
        if (a->weights[*layer].buffer)
            RF_TRY(a->backend->push(
                a->backend, a->weights[*layer].buffer,
                rf_tensor_values(&a->model->tensors[*layer], 0), err));
    return RF_OK;
}

/* The noise comes before any server optimiser, which so sees nothing without.
 */
static rf_status fold_updates(const rf_aggregation *a,
                              const rf_settings *settings, const double *shares,
                              rf_error *err)
{
    const rf_privacy *privacy = &settings->privacy;
    RF_TRY(rf_aggregate_fold(a, settings->rule, shares, err));
    if (!rf_settings_private(settings))
        return RF_OK;
    RF_TRY(rf_noise_add(
        a, privacy->noise * privacy->clip / (double)settings->per_round, err));
    return push_layers(a, err);
}

static rf_status measure(void *changes, size_t job, size_t worker,
                         rf_error *err)
{
    rf_change *c = (rf_change *)changes + job;
    c->norm =
        sqrt(rf_sum_squares(c->tensor->data, rf_tensor_values(c->tensor, 0)));
    return RF_OK;
}

/* These two put a tensor back as it was before the fold, and later
 * add the fold's change to whatever it has become. */
static rf_status withdraw_change(void *changes, size_t job, size_t worker,
                                 rf_error *err)
{
    const rf_change *c = (rf_change *)changes + job;
    float *w = c->tensor->data;
    for (size_t i = 0, n = rf_tensor_values(c->tensor, 0); i < n; i++) {
        float change = w[i] - c->before[i];
        w[i] = c->before[i];
        c->before[i] = change;
    }
    return RF_OK;
}

static rf_status restore_change(void *changes, size_t job, size_t worker,
                                rf_error *err)
{
    const rf_change *c = (rf_change *)changes + job;
    float *w = c->tensor->data;
    for (size_t i = 0, n = rf_tensor_values(c->tensor, 0); i < n; i++) {
        float change = c->before[i];
        c->before[i] = w[i];
        w[i] += change;
    }
    return RF_OK;
}

/* With a class at keep 1 there is no cut, and the tail fades instead. */
static bool fades_tail(const rf_engine_round *round)
{
    rf_fade fade = rf_settings_fade(&round->settings, round->number);
    bool sharded = false;
    for (size_t c = 0; c < round->plan->client_count; c++)
        sharded |= round->plan->keeps[c] < RF_KEEP_ALL;
    return sharded && fade.keeps_tail && fade.rate > 0;
}

/* The trained tensors of an aggregation, on their way through a round. */
typedef struct {
    const rf_engine_round *round;
    const rf_aggregation *a;
    const double *shares;
    rf_change *changes;
    size_t count;
} transition;

static rf_status for_each_change(const transition *t, rf_job_fn *job,
                                 rf_error *err)
{
    return rf_pool_run(t->a->backend->pool, t->count, job, t->changes, err);
}

/* It follows the fold, which needs the layers as whole clients got them. */
static rf_status fade_tail(const transition *t, rf_fade fade, rf_error *err)
{
    RF_TRY(for_each_change(t, withdraw_change, err));
    RF_TRY(push_layers(t->a, err));
    RF_TRY(rf_aggregate_truncate(t->a, t->shares, fade, err));
    return for_each_change(t, restore_change, err);
}

static rf_status advance(const transition *t, rf_error *err)
{
    const rf_settings *settings = &t->round->settings;
    rf_server_optimizer optimizer =
        rf_settings_optimizer(settings, t->round->number);
    rf_fade fade = rf_settings_fade(settings, t->round->number);
    if (optimizer.kind == RF_SCALED_MUON)
        RF_TRY(for_each_change(t, measure, err));
    if (rf_settings_ceiling(settings))
        RF_TRY(rf_aggregate_truncate(t->a, t->shares, fade, err));
    if (optimizer.kind == RF_PLAIN && !fades_tail(t->round))
        return fold_updates(t->a, settings, t->shares, err);

    RF_TRY(for_each_change(t, remember, err));
    RF_TRY(fold_updates(t->a, settings, t->shares, err));
    if (fades_tail(t->round))
        RF_TRY(fade_tail(t, fade, err));
    if (optimizer.kind != RF_PLAIN)
        RF_TRY(rf_server_step(t->changes, t->count, &optimizer, t->a->backend,
                              err));
    return push_layers(t->a, err);
}

static rf_status fold_layers(const rf_rank *r, const rf_aggregation *a,
                             const double *shares, rf_error *err)
{
    size_t moments = rf_moment_count(&r->round.settings.optimizer);
    transition t = {&r->round, a, shares,
                    rf_malloc(a->layer_count, sizeof *t.changes)};
    if (!t.changes)
        return rf_fail_nomem(err);
    for (const size_t *layer = a->layers; layer < a->layers + a->layer_count;
         layer++)
        if (rf_tensor_trains(&a->model->tensors[*layer]))
            t.changes[t.count++] = (rf_change){
                &a->model->tensors[*layer],
                moments ? &r->engine.moments->tensors[*layer * moments] : NULL};
    rf_status st = advance(&t, err);
    for (size_t i = 0; i < t.count; i++)
        free(t.changes[i].before);
    free(t.changes);
    RF_TRY(st);
    for (size_t i = 0; i < a->layer_count; i++)
        if (rf_tensor_check_finite(&a->model->tensors[a->layers[i]], err) !=
            RF_OK)
            return rf_fail_in(err, RF_ENUMERIC,
                              "the updates overflow the model");
    return RF_OK;
}

typedef struct {
    const rf_rank *r;
    const rf_aggregation *a;
    const double *shares;
} folding;

static rf_status fold_alone(void *context, size_t job, size_t worker,
                            rf_error *err)
{
    const folding *f = context;
    rf_aggregation a = *f->a;
    rf_backend alone = *a.backend;
    alone.pool = NULL;
    a.backend = &alone;
    a.layers += job;
    a.layer_count = 1;
    return fold_layers(f->r, &a, f->shares, err);
}

/* A fold of several steps takes each layer through them all on one thread, if
 * it can. Then no thread waits for another between steps, and only the layers
 * in hand have copies. */
static rf_status fold_owned(const rf_rank *r, const rf_aggregation *a,
                            const double *shares, rf_error *err)
{
    const rf_settings *settings = &r->round.settings;
    bool has_steps = rf_settings_ceiling(settings) || fades_tail(&r->round) ||
                     settings->optimizer.kind != RF_PLAIN;
    return has_steps && a->backend->reentrant
               ? rf_pool_run(a->backend->pool, a->layer_count, fold_alone,
                             &(folding){r, a, shares}, err)
               : fold_layers(r, a, shares, err);
}

typedef struct {
    const double *examples;
    const rf_verdict *verdicts;
} fold_call;

/* By seat, in one block that the leader sends to every rank. */
enum { SHARES, SCALES, BUFFER_SCALES, WEIGHINGS };

/* No one's share of a private round depends on who else is in it, and the
 * median believes no one's count of examples. */
static double weight_of(const rf_settings *settings, const rf_verdict *verdict,
                        double examples)
{
    if (verdict->unsound || examples == 0)
        return 0;
    if (rf_settings_private(settings) || settings->robust)
        return 1 / (double)rf_max(settings->per_round, 1);
    return verdict->weight_cap > 0 ? verdict->weight_cap : examples;
}

static void weigh(double *shares, const rf_rank *r, const fold_call *c)
{
    const rf_settings *settings = &r->round.settings;
    const rf_plan *plan = r->round.plan;
    size_t count = plan->client_count;
    for (size_t seat = 0; seat < count; seat++) {
        const rf_verdict *verdict = &c->verdicts[seat];
        shares[seat] = weight_of(settings, verdict, c->examples[seat]);
        shares[SCALES * count + seat] = rf_verdict_scale(verdict);
        shares[BUFFER_SCALES * count + seat] = rf_verdict_buffer_scale(verdict);
    }
    if (!rf_settings_private(settings))
        rf_aggregate_shares(shares, plan, shares, settings->capacity_weight);
}

/* Every rank learns every distance, and so takes the same steps. */
static rf_status seek_median(double *shares, const rf_rank *r,
                             const rf_aggregation *a, rf_error *err)
{
    size_t clients = a->plan->client_count, layers = a->model->count;
    bool settled = false;
    rf_status st = RF_OK;
    for (int step = 0; st == RF_OK && !settled && step < RF_MEDIAN_STEPS;
         step++) {
        double *squares = rf_calloc(clients * layers, sizeof *squares);
        st = squares ? rf_median_distances(squares, a, shares, err)
                     : rf_fail_nomem(err);
        if (st == RF_OK)
            st = rf_ranks_maximum(r->engine.post.ranks, squares,
                                  clients * layers, err);
        if (st == RF_OK)
            settled = rf_median_step(shares, squares, clients, layers);
        free(squares);
    }
    return st;
}

static rf_status fold_weighed(double *shares, const rf_rank *r,
                              const fold_call *c, rf_error *err)
{
    rf_aggregation a = rf_rank_aggregation(r);
    size_t count = a.plan->client_count;
    const double *scales = shares + SCALES * count;
    a.buffer_scales = shares + BUFFER_SCALES * count;
    if (c)
        weigh(shares, r, c);
    RF_TRY(rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), shares,
                    WEIGHINGS * count * sizeof *shares, err));
    bool changes = rf_settings_private(&r->round.settings);
    for (size_t seat = 0; seat < count; seat++) {
        changes |= shares[seat] > 0;
        if (scales[seat] < 1)
            a.scales = scales;
    }
    if (changes && r->round.settings.robust)
        RF_TRY(seek_median(shares, r, &a, err));
    return changes ? fold_owned(r, &a, shares, err) : RF_OK;
}

rf_status rf_obey_fold(rf_rank *r, void *call, rf_error *err)
{
    double *shares =
        rf_calloc(WEIGHINGS * r->round.plan->client_count, sizeof *shares);
    rf_status st =
        shares ? fold_weighed(shares, r, call, err) : rf_fail_nomem(err);
    free(shares);
    rf_rank_end_round(r);
    return st == RF_OK ? rf_ranks_meet(r->engine.post.ranks, err) : st;
}

rf_status rf_engine_fold(rf_engine *engine, const double *examples,
                         const rf_verdict *verdicts, rf_error *err)
{
    return rf_engine_order(engine, rf_obey_fold,
                           &(fold_call){examples, verdicts}, err);
}

rf_status rf_engine_aggregate(rf_verdict *verdicts, rf_engine *engine,
                              const double *examples, rf_error *err)
{
    RF_TRY(rf_engine_judge(verdicts, engine, examples, err));
    return rf_engine_fold(engine, examples, verdicts, err);
}
