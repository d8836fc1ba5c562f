/* Updates go to the owners of their tensors. */
#include "core/memory.h"
#include "server/engine/rank.h"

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
