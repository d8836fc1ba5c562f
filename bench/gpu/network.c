#include "bench/gpu/network.h"

#include <math.h>
#include <stdio.h>

#include "core/memory.h"
#include "sampling/deal.h"

#define SEED 1

void fill_random(float *values, size_t count, const char *name)
{
    rf_random random = rf_random_stream(SEED, "gpu-check", 0, name);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(2 * rf_random_uniform(&random) - 1);
}

static double textured(texture kind, double random, size_t row, size_t col,
                       size_t rows)
{
    switch (kind) {
    case ZERO:
        return 0;
    case RANK_ONE: /* exactly, even in float32 */
        return (double)(row % 5 + 1) * ((double)(col % 7) - 2.5);
    case GRADED: /* a condition near 1e6, whose square float32 cannot hold */
        return random * pow(1e-6, (double)row / (double)rows);
    case VAST:
        return random * 1e30;
    case TINY:
        return random * 1e-30;
    default:
        return random;
    }
}

typedef struct {
    const rf_model *model;
    const layers *list;
} filling;

static rf_status fill_layer(void *context, size_t layer, size_t worker,
                            rf_error *err)
{
    const filling *f = context;
    const rf_tensor *t = &f->model->tensors[layer];
    const layers *kind = f->list;
    for (size_t left = layer; left >= kind->repeats; kind++)
        left -= kind->repeats;
    float *w = t->data;
    fill_random(w, kind->rows * kind->cols, t->name);
    for (size_t r = 0; r < kind->rows; r++)
        for (size_t c = 0; c < kind->cols; c++, w++)
            *w = (float)textured(kind->texture, *w, r, c, kind->rows);
    return RF_OK;
}

static rf_status add_layers(rf_model *model, const layers *list, rf_error *err)
{
    static const char *const textures[] = {"random", "zero", "rank one",
                                           "graded", "vast", "tiny"};
    for (const layers *kind = list; kind->repeats; kind++)
        for (size_t i = 0; i < kind->repeats; i++) {
            char name[96];
            snprintf(name, sizeof name, "%zu: %s, %zu x %zu", model->count,
                     textures[kind->texture], kind->rows, kind->cols);
            rf_tensor *added, like = {.name = name,
                                      .role = RF_ROLE_FACTOR,
                                      .dtype = RF_F32,
                                      .shape = {2, {kind->rows, kind->cols}}};
            RF_TRY(rf_model_add(&added, model, &like, 0, err));
        }
    return RF_OK;
}

rf_status network_init(network *net, const rf_backend *backend,
                       const layers *list, rf_error *err)
{
    *net = (network){.backend = backend};
    RF_TRY(rf_model_create(&net->model, err));
    RF_TRY(add_layers(net->model, list, err));
    size_t count = net->model->count;
    net->order = rf_calloc(count, sizeof *net->order);
    net->weights = rf_calloc(count, sizeof *net->weights);
    net->spectra = rf_calloc(count, sizeof *net->spectra);
    net->terms = rf_calloc(count, sizeof *net->terms);
    if (!net->order || !net->weights || !net->spectra || !net->terms)
        return rf_fail_nomem(err);
    net->count = count;

    RF_TRY(rf_pool_run(backend->pool, count, fill_layer,
                       &(filling){net->model, list}, err));
    for (size_t i = 0; i < count; i++) {
        const rf_tensor *t = &net->model->tensors[i];
        size_t values = rf_tensor_values(t, 0);
        net->order[i] = i;
        RF_TRY(rf_array_init(&net->weights[i], backend, t->data, values, err));
        RF_TRY(backend->push(backend, net->weights[i].buffer, values, err));
    }
    return RF_OK;
}

void network_clear(network *net)
{
    for (size_t i = 0; i < net->count; i++) {
        rf_terms_clear(&net->terms[i]);
        rf_spectrum_clear(&net->spectra[i], net->backend);
        rf_array_clear(&net->weights[i], net->backend);
    }
    free(net->terms);
    free(net->spectra);
    free(net->weights);
    free(net->order);
    rf_model_destroy(net->model);
    *net = (network){0};
}

rf_status network_decompose(network *net, route by, rf_keep keep, rf_error *err)
{
    for (size_t i = 0; i < net->count; i++) {
        const rf_tensor *t = &net->model->tensors[i];
        rf_spectrum_clear(&net->spectra[i], net->backend);
        net->spectra[i] = (rf_spectrum){t, net->weights[i].buffer,
                                        rf_keep_terms(keep, rf_tensor_side(t))};
    }
    rf_backend backend = *net->backend;
    if (by == POLAR && backend.polar_svd)
        backend.gram_svd = backend.polar_svd;
    return by == RANDOMIZED
               ? rf_svd_randomized(net->spectra, net->count, &backend, SEED, 1,
                                   err)
               : rf_svd_exact(net->spectra, net->count, &backend, err);
}

/* Fills in the network's own terms, or those of a plan. */
static rf_status compute_terms(const network *net, rf_plan *plan, rf_error *err)
{
    rf_terms **terms = rf_malloc(net->count, sizeof(rf_terms *));
    if (!terms)
        return rf_fail_nomem(err);
    for (size_t i = 0; i < net->count; i++)
        terms[i] = plan ? &plan->layers[i].terms : &net->terms[i];
    rf_status st =
        rf_svd_terms(terms, net->spectra, net->count, net->backend, err);
    free(terms);
    return st;
}

rf_status network_expand(network *net, rf_error *err)
{
    for (size_t i = 0; i < net->count; i++) {
        const rf_spectrum *s = &net->spectra[i];
        rf_terms *terms = &net->terms[i];
        if (terms->count == s->count)
            continue;
        rf_terms_clear(terms);
        RF_TRY(rf_terms_reserve(terms, s->tensor, s->count, err));
        for (size_t slot = 0; slot < s->count; slot++)
            terms->index[slot] = (int32_t)slot;
    }
    return compute_terms(net, NULL, err);
}

typedef struct {
    cohort *cohort;
    const network *net;
    rf_dealer dealer;
} dealing;

static rf_status deal_layer(void *context, size_t layer, size_t worker,
                            rf_error *err)
{
    const dealing *d = context;
    const rf_spectrum *s = &d->net->spectra[layer];
    return rf_deal_layer(&d->cohort->plan->layers[layer], &d->dealer, s->tensor,
                         s->values, s->live, err);
}

static rf_status cut_shard(void *context, size_t client, size_t worker,
                           rf_error *err)
{
    const dealing *d = context;
    return rf_shard_create(&d->cohort->shards[client], d->cohort->plan,
                           d->net->model, client, err);
}

rf_status cohort_init(cohort *c, const network *net,
                      const rf_keep keeps[CLIENTS], rf_strategy strategy,
                      rf_error *err)
{
    static const char *const names[CLIENTS] = {"a", "b", "c", "d", "e",
                                               "f", "g", "h", "i", "j"};
    rf_member members[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++) {
        members[i] = (rf_member){names[i], keeps[i]};
        c->shares[i] = 1.0 / CLIENTS;
    }
    dealing d = {c, net, {strategy, RF_SYSTEMATIC, SEED, 1, members, CLIENTS}};
    RF_TRY(rf_plan_create(&c->plan, net->model, members, CLIENTS, err));
    RF_TRY(rf_pool_run(net->backend->pool, net->count, deal_layer, &d, err));
    RF_TRY(compute_terms(net, c->plan, err));
    return rf_pool_run(net->backend->pool, CLIENTS, cut_shard, &d, err);
}

void cohort_clear(cohort *c)
{
    for (size_t i = 0; i < CLIENTS; i++)
        rf_model_destroy(c->shards[i]);
    rf_plan_destroy(c->plan);
    *c = (cohort){0};
}

rf_status network_fold(network *net, cohort *c, rf_rule rule, rf_error *err)
{
    rf_updates updates = rf_updates_in_memory(c->shards);
    rf_aggregation a = {
        .model = net->model,
        .weights = net->weights,
        .plan = c->plan,
        .updates = &updates,
        .layers = net->order,
        .layer_count = net->count,
        .backend = net->backend,
    };
    return rf_aggregate_fold(&a, rule, c->shares, err);
}
