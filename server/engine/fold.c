/* Updates go to the owners of their tensors, which fold them. */
#include "aggregation/median.h"
#include "aggregation/noise.h"
#include "core/memory.h"
#include "server/engine/rank.h"

/* ---- Delivery ------------------------------------------------------------ */

rf_status rf_rank_open_shelf(rf_rank *r, rf_error *err)
{
    const rf_engine *e = &r->engine;
    rf_shelving shelving = {r->round.plan,
                            e->model,
                            e->owned,
                            e->owned_count,
                            e->post.spill_bytes,
                            e->post.spill_folder};
    RF_TRY(rf_shelf_create(&r->round.shelf, &shelving, err));
    r->round.updates = rf_shelf_updates(r->round.shelf);
    return RF_OK;
}

static rf_status route_tensor(rf_rank *r, rf_route route, size_t seat,
                              size_t layer, const rf_updates *source,
                              rf_error *err)
{
    const rf_tensor *t = &r->engine.model->tensors[layer];
    size_t total =
        rf_tensor_values(t, r->round.plan->layers[layer].draws[seat].count);
    for (size_t at = 0; at < total; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, total);
        const void *values = r->block;
        if (rf_route_gives(route))
            RF_TRY(source->read(&values, r->block, source->context, seat, layer,
                                block, err));
        RF_TRY(rf_carry(route, (void *)values,
                        block.count * rf_tensor_value_size(t), err));
        if (rf_route_takes(route))
            RF_TRY(
                rf_shelf_put(r->round.shelf, seat, layer, block, values, err));
    }
    return RF_OK;
}

rf_status rf_rank_route_update(rf_rank *r, size_t seat, size_t from,
                               const rf_updates *source, rf_error *err)
{
    const rf_engine *e = &r->engine;
    for (size_t layer = 0; layer < e->model->count; layer++)
        if (e->model->tensors[layer].role != RF_ROLE_FROZEN)
            RF_TRY(route_tensor(r, rf_rank_route(r, from, e->owners[layer]),
                                seat, layer, source, err));
    return RF_OK;
}

/* The owner needs each v only once, so as on the leader it stays out of memory
 * if it can. */
static rf_status keep_v(rf_rank *r, rf_terms *terms, size_t count,
                        rf_error *err)
{
    rf_plan *plan = r->round.plan;
    const rf_post *post = &r->engine.post;
    if (!post->spill_folder ||
        rf_model_bytes(r->engine.model) <= post->spill_bytes)
        return RF_OK;
    return rf_plan_put_away(plan, terms, count, post->spill_folder, err);
}

/* Clipping and the median need what was sent, as does every rule but RF_FEDHM.
 * The owner made that, but only the leader knows it as it travelled, and after
 * a restart. */
static rf_status return_sent(rf_rank *r, rf_route route, size_t layer,
                             rf_error *err)
{
    const rf_tensor *t = &r->engine.model->tensors[layer];
    rf_terms *terms = &r->round.plan->layers[layer].terms;
    size_t count = terms->count * rf_tensor_cols(t);
    RF_TRY(rf_carry_array(route, &terms->u, terms->count * rf_tensor_rows(t),
                          sizeof *terms->u, err));
    if (rf_route_takes(route) &&
        !(terms->v = rf_malloc(count, sizeof *terms->v)))
        return rf_fail_nomem(err);
    for (size_t at = 0; at < count; at += RF_BLOCK_VALUES) {
        size_t step = rf_block_at(at, count).count;
        if (rf_route_gives(route))
            RF_TRY(
                rf_plan_read_v(r->block, r->round.plan, layer, at, step, err));
        RF_TRY(rf_carry(route, rf_route_gives(route) ? r->block : terms->v + at,
                        step * sizeof *terms->v, err));
    }
    return rf_route_takes(route) ? keep_v(r, terms, count, err) : RF_OK;
}

static rf_status share_plan(rf_rank *r, rf_error *err)
{
    rf_engine_round *round = &r->round;
    rf_route to_all = rf_rank_route(r, RF_LEADER, RF_EVERYONE);
    size_t count = round->plan ? round->plan->client_count : 0;
    RF_TRY(rf_carry(to_all, &round->settings, sizeof round->settings, err));
    RF_TRY(rf_carry(to_all, &round->number, sizeof round->number, err));
    RF_TRY(rf_carry(to_all, &count, sizeof count, err));
    if (!round->plan)
        RF_TRY(rf_plan_create(&round->plan, r->engine.model, NULL, count, err));
    rf_plan *plan = round->plan;
    RF_TRY(rf_carry(to_all, plan->keeps, count * sizeof *plan->keeps, err));

    for (size_t layer = 0; layer < plan->layer_count; layer++) {
        rf_route route = rf_rank_route(r, RF_LEADER, r->engine.owners[layer]);
        if (!rf_route_gives(route) && !rf_route_takes(route))
            continue;
        RF_TRY(rf_carry_draws(route, &plan->layers[layer], count, err));
        if ((round->settings.rule != RF_FEDHM || round->settings.robust ||
             rf_settings_clips(&round->settings)) &&
            plan->layers[layer].terms.count)
            RF_TRY(return_sent(r, route, layer, err));
    }
    return RF_OK;
}

rf_status rf_rank_share(double **out, const rf_rank *r, const double *values,
                        rf_error *err)
{
    size_t count = r->round.plan->client_count;
    *out = rf_malloc(count, sizeof **out);
    if (!*out)
        return rf_fail_nomem(err);
    for (size_t c = 0; values && c < count; c++)
        (*out)[c] = values[c];
    return rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), *out,
                    count * sizeof **out, err);
}

rf_status rf_obey_deliver(rf_rank *r, void *call, rf_error *err)
{
    if (!rf_rank_leads(r))
        rf_rank_end_round(r);
    RF_TRY(share_plan(r, err));
    if (!rf_rank_leads(r))
        RF_TRY(rf_rank_open_shelf(r, err));
    double *examples;
    rf_status st = rf_rank_share(&examples, r, call, err);
    for (size_t c = 0; st == RF_OK && c < r->round.plan->client_count; c++)
        if (examples[c] > 0)
            st = rf_rank_route_update(r, c, RF_LEADER, &r->round.updates, err);
    free(examples);
    return st;
}

rf_status rf_engine_deliver(rf_engine *engine, const rf_settings *settings,
                            uint64_t round, const rf_plan *plan,
                            const rf_updates *updates, const double *examples,
                            rf_error *err)
{
    rf_rank *r = (rf_rank *)engine;
    rf_rank_end_round(r);
    r->round = (rf_engine_round){*settings, round, .plan = (rf_plan *)plan,
                                 .updates = *updates};
    return rf_engine_order(engine, rf_obey_deliver, (void *)examples, err);
}

/* ---- Folding ------------------------------------------------------------- */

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

static rf_status fold_and_step(rf_change *changes, size_t count,
                               const rf_aggregation *a,
                               const rf_settings *settings,
                               const double *shares, rf_error *err)
{
    const rf_backend *backend = a->backend;
    RF_TRY(rf_pool_run(backend->pool, count, remember, changes, err));
    RF_TRY(fold_updates(a, settings, shares, err));
    RF_TRY(rf_server_step(changes, count, &settings->optimizer, backend, err));
    return push_layers(a, err);
}

static rf_status fold_optimized(const rf_rank *r, const rf_aggregation *a,
                                const double *shares, rf_error *err)
{
    const rf_settings *settings = &r->round.settings;
    size_t count = 0, moments = rf_moment_count(&settings->optimizer);
    rf_change *changes = rf_malloc(a->layer_count, sizeof *changes);
    if (!changes)
        return rf_fail_nomem(err);
    for (const size_t *layer = a->layers; layer < a->layers + a->layer_count;
         layer++)
        if (rf_tensor_trains(&a->model->tensors[*layer]))
            changes[count++] =
                (rf_change){&a->model->tensors[*layer],
                            &r->engine.moments->tensors[*layer * moments]};
    rf_status st = fold_and_step(changes, count, a, settings, shares, err);
    for (size_t i = 0; i < count; i++)
        free(changes[i].before);
    free(changes);
    return st;
}

static rf_status fold_layers(const rf_rank *r, const rf_aggregation *a,
                             const double *shares, rf_error *err)
{
    const rf_settings *settings = &r->round.settings;
    if (rf_settings_ceiling(settings))
        RF_TRY(rf_aggregate_truncate(
            a, shares,
            settings->fade * rf_settings_pace(settings, r->round.number), err));
    RF_TRY(settings->optimizer.kind == RF_PLAIN
               ? fold_updates(a, settings, shares, err)
               : fold_optimized(r, a, shares, err));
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
    bool has_steps =
        rf_settings_ceiling(settings) || settings->optimizer.kind != RF_PLAIN;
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
