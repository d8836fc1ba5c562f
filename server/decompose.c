/* From the engine's weights to spectra and plans. Owners decompose and share
 * the values; every rank then draws the same terms from the same streams; and
 * owners compute and share just those. */
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "sampling/deal.h"
#include "server/engine.h"

typedef struct {
    const rf_engine *engine;
    rf_spectrum *spectra; /* of the factor tensors that this rank owns */
    size_t count;
    double *values; /* of every factor tensor, with 0 past what was computed */
    size_t *starts; /* by tensor, and one more: its place among those */
    size_t *live;   /* by tensor */
} decomposition;

static void decomposition_clear(decomposition *d)
{
    for (size_t i = 0; i < d->count; i++)
        rf_spectrum_clear(&d->spectra[i], d->engine->backend);
    free(d->spectra);
    free(d->values);
    free(d->starts);
    free(d->live);
}

static size_t layer_of(const decomposition *d, const rf_spectrum *s)
{
    return (size_t)(s->tensor - d->engine->model->tensors);
}

static rf_status make_room(decomposition *d, rf_error *err)
{
    const rf_model *model = d->engine->model;
    d->spectra = rf_calloc(d->engine->owned_count, sizeof *d->spectra);
    d->starts = rf_calloc(model->count + 1, sizeof *d->starts);
    d->live = rf_calloc(model->count, sizeof *d->live);
    if (!d->spectra || !d->starts || !d->live)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < model->count; i++) {
        const rf_tensor *t = &model->tensors[i];
        d->starts[i + 1] =
            d->starts[i] + (t->role == RF_ROLE_FACTOR ? rf_tensor_side(t) : 0);
    }
    d->values = rf_calloc(d->starts[model->count], sizeof *d->values);
    return d->values ? RF_OK : rf_fail_nomem(err);
}

/* A randomized SVD covers its fraction, and at least the terms of `keep`. */
static rf_status decompose_owned(decomposition *d, const rf_settings *settings,
                                 uint64_t round, rf_keep keep, rf_error *err)
{
    const rf_engine *e = d->engine;
    RF_TRY(make_room(d, err));
    bool exact = settings->svd_fraction == 0;
    rf_keep fraction = (rf_keep)lround(settings->svd_fraction * RF_KEEP_ALL);
    rf_keep wanted = exact ? RF_KEEP_ALL : fraction > keep ? fraction : keep;
    for (size_t i = 0; i < e->owned_count; i++) {
        const rf_tensor *t = &e->model->tensors[e->owned[i]];
        if (t->role == RF_ROLE_FACTOR)
            d->spectra[d->count++] =
                (rf_spectrum){t, e->weights[e->owned[i]].buffer,
                              rf_keep_terms(wanted, rf_tensor_side(t))};
    }
    RF_TRY(exact ? rf_svd_exact(d->spectra, d->count, e->backend, err)
                 : rf_svd_randomized(d->spectra, d->count, e->backend,
                                     settings->seed, round, err));
    for (const rf_spectrum *s = d->spectra; s < d->spectra + d->count; s++) {
        memcpy(d->values + d->starts[layer_of(d, s)], s->values,
               s->count * sizeof *s->values);
        d->live[layer_of(d, s)] = s->live;
    }
    return RF_OK;
}

static rf_status decompose(decomposition *d, const rf_settings *settings,
                           uint64_t round, rf_keep keep, rf_error *err)
{
    const rf_engine *e = d->engine;
    rf_status st = decompose_owned(d, settings, round, keep, err);
    rf_status agreed = rf_engine_agree(e, st, err);
    if (st != RF_OK || agreed != RF_OK)
        return st != RF_OK ? st : agreed;
    for (size_t i = 0; i < e->model->count; i++) {
        size_t side = d->starts[i + 1] - d->starts[i];
        if (side == 0)
            continue;
        RF_TRY(rf_engine_share(e, i, d->values + d->starts[i],
                               side * sizeof *d->values, err));
        RF_TRY(rf_engine_share(e, i, &d->live[i], sizeof d->live[i], err));
    }
    return RF_OK;
}

rf_status rf_engine_spectra(double **out, const rf_engine *engine,
                            rf_error *err)
{
    decomposition d = {.engine = engine};
    rf_status st = decompose(&d, &(rf_settings){0}, 0, RF_KEEP_ALL, err);
    if (st == RF_OK) {
        *out = d.values;
        d.values = NULL;
    }
    decomposition_clear(&d);
    return st;
}

struct rf_dealing {
    decomposition d;
    rf_dealer dealer;
    rf_plan *plan;
    size_t reached; /* the layers before this one have their factors */
};

static rf_status deal_layer(void *context, size_t layer, size_t worker,
                            rf_error *err)
{
    const rf_dealing *job = context;
    const decomposition *d = &job->d;
    const rf_tensor *t = &d->engine->model->tensors[layer];
    if (t->role != RF_ROLE_FACTOR)
        return RF_OK;
    return rf_deal_layer(&job->plan->layers[layer], &job->dealer, t,
                         d->values + d->starts[layer], d->live[layer], err);
}

static rf_status draw_terms(rf_dealing *dealing, const rf_settings *settings,
                            rf_error *err)
{
    const rf_plan *plan = dealing->plan;
    const rf_engine *e = dealing->d.engine;
    rf_keep largest = 0;
    for (size_t c = 0; c < plan->client_count; c++)
        if (plan->keeps[c] < RF_KEEP_ALL && plan->keeps[c] > largest)
            largest = plan->keeps[c];
    if (largest == 0) { /* everyone trains whole layers */
        dealing->reached = plan->layer_count;
        return RF_OK;
    }
    RF_TRY(
        decompose(&dealing->d, settings, dealing->dealer.round, largest, err));
    return rf_engine_agree(e,
                           rf_pool_run(e->backend->pool, plan->layer_count,
                                       deal_layer, dealing, err),
                           err);
}

rf_status rf_dealing_create(rf_dealing **out, rf_plan **plan,
                            const rf_engine *engine,
                            const rf_settings *settings, uint64_t round,
                            const rf_member *members, size_t count,
                            rf_error *err)
{
    rf_dealing *dealing = rf_malloc(1, sizeof *dealing);
    if (!dealing) {
        (void)rf_engine_agree(engine, rf_fail_nomem(err), err);
        return RF_ENOMEM;
    }
    *dealing = (rf_dealing){.d = {.engine = engine},
                            .dealer = {settings->strategy, settings->sampler,
                                       settings->seed, round, members, count}};
    rf_status st = rf_engine_agree(
        engine,
        rf_plan_create(&dealing->plan, engine->model, members, count, err),
        err);
    if (st == RF_OK)
        st = draw_terms(dealing, settings, err);
    if (st != RF_OK) {
        rf_plan_destroy(dealing->plan);
        rf_dealing_destroy(dealing);
        return st;
    }
    *out = dealing;
    *plan = dealing->plan;
    return RF_OK;
}

void rf_dealing_destroy(rf_dealing *dealing)
{
    if (dealing)
        decomposition_clear(&dealing->d);
    free(dealing);
}

static rf_status compute_terms(const rf_dealing *dealing, size_t end,
                               rf_error *err)
{
    const decomposition *d = &dealing->d;
    rf_terms **terms = rf_malloc(d->count, sizeof(rf_terms *));
    rf_spectrum *spectra = rf_malloc(d->count, sizeof *spectra);
    size_t count = 0;
    for (size_t i = 0; terms && spectra && i < d->count; i++) {
        size_t layer = layer_of(d, &d->spectra[i]);
        if (layer < dealing->reached || layer >= end)
            continue;
        terms[count] = &dealing->plan->layers[layer].terms;
        spectra[count++] = d->spectra[i];
    }
    rf_status st = terms && spectra ? rf_svd_terms(terms, spectra, count,
                                                   d->engine->backend, err)
                                    : rf_fail_nomem(err);
    free(terms);
    free(spectra);
    return st;
}

/* Makes the factors of the layers before `end`, as one batch. */
static rf_status make_factors(rf_dealing *dealing, size_t end, rf_error *err)
{
    const rf_engine *e = dealing->d.engine;
    if (end <= dealing->reached)
        return RF_OK;
    RF_TRY(rf_engine_agree(e, compute_terms(dealing, end, err), err));
    while (dealing->reached < end) {
        size_t i = dealing->reached++;
        const rf_terms *terms = &dealing->plan->layers[i].terms;
        const rf_tensor *t = &e->model->tensors[i];
        if (terms->count == 0)
            continue;
        RF_TRY(rf_engine_share(
            e, i, terms->u, terms->count * rf_tensor_rows(t) * sizeof *terms->u,
            err));
        RF_TRY(rf_engine_share(
            e, i, terms->v, terms->count * rf_tensor_cols(t) * sizeof *terms->v,
            err));
    }
    return RF_OK;
}

/* A batch is one layer, or as many as fit in this part of the model: little
 * memory, and yet work for many threads if the model is large. */
#define BATCH_DIVISOR 8

rf_status rf_dealing_reach(rf_dealing *dealing, size_t layer, rf_error *err)
{
    const rf_model *model = dealing->d.engine->model;
    if (layer < dealing->reached)
        return RF_OK;
    size_t total = 0, batch = rf_tensor_values(&model->tensors[layer], 0),
           end = layer + 1;
    for (size_t i = 0; i < model->count; i++)
        total += rf_tensor_values(&model->tensors[i], 0);
    for (; end < model->count; end++) {
        batch += rf_tensor_values(&model->tensors[end], 0);
        if (batch > total / BATCH_DIVISOR)
            break;
    }
    return make_factors(dealing, end, err);
}

rf_status rf_engine_deal(rf_plan **out, const rf_engine *engine,
                         const rf_settings *settings, uint64_t round,
                         const rf_member *members, size_t count, rf_error *err)
{
    rf_dealing *dealing;
    rf_plan *plan;
    RF_TRY(rf_dealing_create(&dealing, &plan, engine, settings, round, members,
                             count, err));
    rf_status st = make_factors(dealing, plan->layer_count, err);
    rf_dealing_destroy(dealing);
    if (st != RF_OK) {
        rf_plan_destroy(plan);
        return st;
    }
    *out = plan;
    return RF_OK;
}

rf_status rf_engine_truncate(rf_model **out, const rf_engine *engine,
                             rf_keep keep, rf_error *err)
{
    rf_plan *plan;
    RF_TRY(rf_engine_deal(&plan, engine, &(rf_settings){.strategy = RF_TOP_N},
                          0, &(rf_member){"", keep}, 1, err));
    rf_status st = rf_shard_create(out, plan, engine->model, 0, err);
    rf_plan_destroy(plan);
    return st;
}
