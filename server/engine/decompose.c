/* From the weights to spectra and plans. Each owner decomposes its layers,
 * draws their terms and tells everyone who holds which; then it computes the
 * factors of just those. */
#include <string.h>

#include "core/memory.h"
#include "sampling/deal.h"
#include "server/engine/rank.h"

struct rf_dealing {
    rf_spectrum *spectra; /* of the factor tensors that this rank owns */
    size_t count;
    rf_keep known;  /* the share of each spectrum that was computed */
    size_t reached; /* the layers before this one have their factors */
};

void rf_dealing_destroy(rf_dealing *dealing, const rf_backend *backend)
{
    if (!dealing)
        return;
    for (size_t i = 0; i < dealing->count; i++)
        rf_spectrum_clear(&dealing->spectra[i], backend);
    free(dealing->spectra);
    free(dealing);
}

static size_t layer_of(const rf_rank *r, const rf_spectrum *s)
{
    return (size_t)(s->tensor - r->engine.model->tensors);
}

static rf_status decompose(rf_rank *r, rf_keep keep, rf_error *err)
{
    const rf_engine *e = &r->engine;
    rf_dealing *d = r->round.dealing = rf_calloc(1, sizeof *d);
    if (!d || !(d->spectra = rf_calloc(e->owned_count, sizeof *d->spectra)))
        return rf_fail_nomem(err);
    rf_svd_method method = r->round.settings.svd;
    d->known = rf_svd_share(method, keep);
    for (size_t i = 0; i < e->owned_count; i++) {
        const rf_tensor *t = &e->model->tensors[e->owned[i]];
        if (t->role == RF_ROLE_FACTOR)
            d->spectra[d->count++] =
                (rf_spectrum){t, e->weights[e->owned[i]].buffer,
                              rf_keep_terms(d->known, rf_tensor_side(t))};
    }
    if (method.kind == RF_SVD_RANDOMIZED)
        return rf_svd_randomized(d->spectra, d->count, e->post.backend,
                                 r->round.settings.seed, r->round.number, err);
    return (method.kind == RF_SVD_POLAR ? rf_svd_polar : rf_svd_values)(
        d->spectra, d->count, e->post.backend, err);
}

/* ---- Spectra ------------------------------------------------------------- */

typedef struct {
    rf_svd_method method;
    double *values;
} spectra_call;

/* How many singular values the tensors before `end` have. */
static size_t values_before(const rf_model *model, size_t end)
{
    size_t count = 0;
    for (const rf_tensor *t = model->tensors; t < model->tensors + end; t++)
        count += t->role == RF_ROLE_FACTOR ? rf_tensor_side(t) : 0;
    return count;
}

/* Gives every rank the values of every layer; to be freed whatever happens. */
static rf_status share_values(double **out, const rf_rank *r, rf_error *err)
{
    const rf_model *model = r->engine.model;
    size_t count = values_before(model, model->count);
    *out = rf_calloc(count, sizeof **out);
    if (!*out)
        return rf_fail_nomem(err);
    const rf_dealing *d = r->round.dealing;
    for (const rf_spectrum *s = d->spectra; s < d->spectra + d->count; s++)
        memcpy(*out + values_before(model, layer_of(r, s)), s->values,
               s->count * sizeof **out);
    return rf_ranks_maximum(r->engine.post.ranks, *out, count, err);
}

rf_status rf_obey_spectra(rf_rank *r, void *call, rf_error *err)
{
    spectra_call *c = call ? call : &(spectra_call){0};
    rf_rank_end_round(r);
    RF_TRY(rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), &c->method,
                    sizeof c->method, err));
    r->round.settings.svd = c->method;
    RF_TRY(decompose(r, RF_KEEP_ALL, err));
    rf_status st = share_values(&c->values, r, err);
    rf_rank_end_round(r);
    if (!rf_rank_leads(r))
        free(c->values);
    return st;
}

rf_status rf_engine_spectra(double **out, rf_engine *engine,
                            rf_svd_method method, rf_error *err)
{
    spectra_call call = {method};
    rf_status st = rf_engine_order(engine, rf_obey_spectra, &call, err);
    if (st == RF_OK)
        *out = call.values;
    else
        free(call.values);
    return st;
}

/* ---- Draws --------------------------------------------------------------- */

typedef struct {
    const rf_settings *settings;
    const rf_member *members;
    struct {
        uint64_t number;
        size_t count;
    } round;
} draw_call;

static rf_status seat_members(rf_rank *r, draw_call *c, rf_error *err)
{
    rf_engine_round *round = &r->round;
    rf_route to_all = rf_rank_route(r, RF_LEADER, RF_EVERYONE);
    RF_TRY(rf_carry(to_all, &c->round, sizeof c->round, err));
    size_t count = c->round.count;
    round->number = c->round.number;
    round->members = rf_calloc(count, sizeof *round->members);
    if (!round->members)
        return rf_fail_nomem(err);
    if (c->settings)
        round->settings = *c->settings;
    for (size_t i = 0; c->members && i < count; i++) {
        round->members[i].keep = c->members[i].keep;
        RF_TRY(rf_strings_add(&round->names, c->members[i].name, err));
    }
    RF_TRY(rf_carry(to_all, &round->settings, sizeof round->settings, err));
    RF_TRY(
        rf_carry(to_all, round->members, count * sizeof *round->members, err));
    RF_TRY(rf_carry_strings(to_all, &round->names, err));
    for (size_t i = 0; i < count; i++)
        round->members[i].name = round->names.items[i];
    RF_TRY(rf_plan_create(&round->plan, r->engine.model, round->members, count,
                          err));
    round->plan->residual = round->settings.residual == RF_RESIDUAL_FROZEN;
    return RF_OK;
}

/* How many terms of each layer each class holds. */
typedef struct {
    const rf_rank *r;
    size_t *of_class[RF_KEEP_ALL + 1]; /* by tensor; NULL if not in use */
} quotas;

static rf_status allot(quotas *q, rf_keep keep, rf_error *err)
{
    const rf_engine_round *round = &q->r->round;
    rf_spectra spectra = {q->r->engine.model, round->plan->values,
                          round->plan->known};
    if (keep == 0 || keep == RF_KEEP_ALL || q->of_class[keep])
        return RF_OK;
    q->of_class[keep] = rf_malloc(spectra.model->count, sizeof(size_t));
    return q->of_class[keep]
               ? rf_budget_spend(q->of_class[keep], round->settings.budget,
                                 &spectra, keep, err)
               : rf_fail_nomem(err);
}

static size_t quota_of(const quotas *q, rf_keep keep, size_t layer)
{
    return q->of_class[keep] ? q->of_class[keep][layer] : 0;
}

/* The class whose terms are made even if no member holds them. What a private
 * round sends one member must not depend on the others, to the last bit. */
static rf_keep leading_class(const rf_settings *settings)
{
    if (!rf_settings_private(settings))
        return rf_settings_ceiling(settings);
    return settings->strategy == RF_TOP_N ? settings->strongest : RF_KEEP_ALL;
}

static rf_status draw_layer(void *context, size_t index, size_t worker,
                            rf_error *err)
{
    const quotas *q = context;
    const rf_engine_round *round = &q->r->round;
    const rf_settings *settings = &round->settings;
    const rf_spectrum *s = &round->dealing->spectra[index];
    size_t layer = layer_of(q->r, s), count = round->plan->client_count;
    size_t *by_member = rf_malloc(count, sizeof *by_member);
    if (!by_member)
        return rf_fail_nomem(err);
    for (size_t c = 0; c < count; c++)
        by_member[c] = quota_of(q, round->members[c].keep, layer);
    rf_dealer dealer = {
        .strategy = settings->strategy,
        .sampler = settings->sampler,
        .seed = settings->seed,
        .round = round->number,
        .members = round->members,
        .member_count = count,
        .designer = settings->designer,
        .unscaled = round->plan->residual,
        .quotas = by_member,
        .leading = leading_class(settings) == RF_KEEP_ALL
                       ? s->count
                       : quota_of(q, leading_class(settings), layer),
        .cluster_size = rf_settings_private(settings) ? settings->per_round : 0,
    };
    rf_status st = rf_deal_layer(&round->plan->layers[layer], &dealer,
                                 s->tensor, s->values, s->live, err);
    free(by_member);
    return st;
}

static rf_status draw_owned(const rf_rank *r, rf_error *err)
{
    const rf_engine_round *round = &r->round;
    quotas q = {r};
    round->plan->known = round->dealing->known;
    RF_TRY(share_values(&round->plan->values, r, err));
    rf_status st = allot(&q, leading_class(&round->settings), err);
    for (size_t c = 0; st == RF_OK && c < round->plan->client_count; c++)
        st = allot(&q, round->members[c].keep, err);
    if (st == RF_OK)
        st = rf_pool_run(r->engine.post.backend->pool, round->dealing->count,
                         draw_layer, &q, err);
    for (size_t keep = 0; keep <= RF_KEEP_ALL; keep++)
        free(q.of_class[keep]);
    return st;
}

rf_status rf_obey_draw(rf_rank *r, void *call, rf_error *err)
{
    rf_rank_end_round(r);
    RF_TRY(seat_members(r, call ? call : &(draw_call){0}, err));
    rf_plan *plan = r->round.plan;
    rf_keep largest = rf_settings_ceiling(&r->round.settings);
    for (size_t c = 0; c < plan->client_count; c++)
        if (plan->keeps[c] < RF_KEEP_ALL && plan->keeps[c] > largest)
            largest = plan->keeps[c];
    if (largest == 0) /* everyone trains whole layers */
        return RF_OK;

    RF_TRY(decompose(r, largest, err));
    RF_TRY(draw_owned(r, err));
    for (size_t layer = 0; layer < plan->layer_count; layer++)
        if (r->engine.model->tensors[layer].role == RF_ROLE_FACTOR)
            RF_TRY(rf_carry_draws(
                rf_rank_route(r, r->engine.owners[layer], RF_EVERYONE),
                &plan->layers[layer], plan->client_count, err));
    return RF_OK;
}

rf_status rf_engine_draw(rf_plan **out, rf_engine *engine,
                         const rf_settings *settings, uint64_t round,
                         const rf_member *members, size_t count, rf_error *err)
{
    rf_rank *r = (rf_rank *)engine;
    rf_rank_end_round(r);
    rf_status st =
        rf_engine_order(engine, rf_obey_draw,
                        &(draw_call){settings, members, {round, count}}, err);
    if (st == RF_OK) {
        *out = r->round.plan;
        return RF_OK;
    }
    rf_plan_destroy(r->round.plan);
    rf_rank_end_round(r);
    return st;
}

/* ---- Factors ------------------------------------------------------------- */

/* Makes this rank's factors of the layers before `end`, as one batch. */
static rf_status make_factors(rf_rank *r, size_t end, rf_error *err)
{
    rf_dealing *d = r->round.dealing;
    const rf_backend *backend = r->engine.post.backend;
    rf_terms **terms = rf_malloc(d->count, sizeof(rf_terms *));
    rf_spectrum *spectra = rf_malloc(d->count, sizeof *spectra);
    size_t count = 0;
    for (size_t i = 0; terms && spectra && i < d->count; i++) {
        size_t layer = layer_of(r, &d->spectra[i]);
        if (layer < d->reached || layer >= end)
            continue;
        terms[count] = &r->round.plan->layers[layer].terms;
        spectra[count++] = d->spectra[i];
    }
    rf_status st = terms && spectra
                       ? rf_svd_terms(terms, spectra, count, backend, err)
                       : rf_fail_nomem(err);
    free(terms);
    free(spectra);

    d->reached = end;
    for (size_t i = 0; i < d->count; i++)
        if (layer_of(r, &d->spectra[i]) < end)
            rf_spectrum_clear(&d->spectra[i], backend);
    if (end == r->engine.model->count) {
        rf_dealing_destroy(d, backend);
        r->round.dealing = NULL;
    }
    return st;
}

/* A batch is one layer, or as many as have factors that fit in this part of the
 * model: little memory, and yet work for many threads. */
#define BATCH_DIVISOR 8

static size_t factor_values(const rf_rank *r, size_t layer)
{
    size_t terms = r->round.plan->layers[layer].terms.count;
    return terms ? rf_tensor_values(&r->engine.model->tensors[layer], terms)
                 : 0;
}

static size_t end_of_batch(const rf_rank *r)
{
    const rf_model *model = r->engine.model;
    size_t most = rf_model_values(model) / BATCH_DIVISOR,
           end = r->round.dealing->reached, batch = factor_values(r, end++);
    while (end < model->count && (batch += factor_values(r, end)) <= most)
        end++;
    return end;
}

rf_status rf_rank_make_factors(rf_rank *r, rf_error *err)
{
    while (r->round.dealing)
        RF_TRY(make_factors(r, end_of_batch(r), err));
    return RF_OK;
}

static rf_status gather_factors(rf_rank *r, size_t layer, rf_error *err)
{
    const rf_tensor *t = &r->engine.model->tensors[layer];
    rf_terms *terms = &r->round.plan->layers[layer].terms;
    rf_route route = rf_rank_route(r, r->engine.owners[layer], RF_LEADER);
    RF_TRY(rf_carry_array(route, &terms->u, terms->count * rf_tensor_rows(t),
                          sizeof *terms->u, err));
    RF_TRY(rf_carry_array(route, &terms->v, terms->count * rf_tensor_cols(t),
                          sizeof *terms->v, err));
    if (rf_route_gives(route))
        rf_terms_clear(terms);
    return RF_OK;
}

rf_status rf_obey_reach(rf_rank *r, void *call, rf_error *err)
{
    size_t first = r->round.dealing->reached, end = end_of_batch(r);
    RF_TRY(rf_carry(rf_rank_route(r, RF_LEADER, RF_EVERYONE), &end, sizeof end,
                    err));
    RF_TRY(make_factors(r, end, err));
    for (size_t layer = first; layer < end; layer++)
        if (r->round.plan->layers[layer].terms.count)
            RF_TRY(gather_factors(r, layer, err));
    return RF_OK;
}

rf_status rf_engine_reach(rf_engine *engine, size_t layer, rf_error *err)
{
    const rf_engine_round *round = &((rf_rank *)engine)->round;
    while (round->dealing && round->dealing->reached <= layer)
        RF_TRY(rf_engine_order(engine, rf_obey_reach, NULL, err));
    return RF_OK;
}

rf_status rf_engine_deal(rf_plan **out, rf_engine *engine,
                         const rf_settings *settings, uint64_t round,
                         const rf_member *members, size_t count, rf_error *err)
{
    rf_plan *plan;
    RF_TRY(rf_engine_draw(&plan, engine, settings, round, members, count, err));
    rf_status st = rf_engine_reach(engine, SIZE_MAX, err);
    if (st != RF_OK) {
        rf_plan_destroy(plan);
        return st;
    }
    *out = plan;
    return RF_OK;
}

rf_status rf_engine_truncate(rf_model **out, rf_engine *engine, rf_keep keep,
                             rf_error *err)
{
    rf_plan *plan;
    rf_settings settings = {.budget = rf_budget_of(engine->model),
                            .strategy = RF_TOP_N};
    RF_TRY(rf_engine_deal(&plan, engine, &settings, 0, &(rf_member){"", keep},
                          1, err));
    rf_status st = rf_shard_create(out, plan, engine->model, 0, err);
    rf_plan_destroy(plan);
    return st;
}
