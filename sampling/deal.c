#include "sampling/deal.h"

#include <assert.h>
#include <math.h>

#include "core/memory.h"

typedef struct {
    const rf_dealer *dealer;
    const rf_tensor *tensor;
    rf_layer_plan *layer;
    const double *values;
    size_t side, live;

    /* Scratch, (side) each. */
    double *pi, *omega;
    bool *held;
    uint32_t *slot;
} table;

/* The one omega that gives the held terms the norm of the whole layer. */
static double restoring_scale(const table *t)
{
    double all = 0, held = 0;
    for (size_t i = 0; i < t->live; i++) {
        all += t->values[i] * t->values[i];
        held += t->held[i] ? t->values[i] * t->values[i] : 0;
    }
    return held > 0 ? sqrt(all / held) : 1;
}

/* Until the union is known, a draw's slots hold places in the spectrum. */
static rf_status record(rf_draw *draw, const table *t, size_t n, rf_error *err)
{
    RF_TRY(rf_draw_reserve(draw, n, err));
    double scale =
        rf_strategy_scales(t->dealer->strategy) ? restoring_scale(t) : 1;
    size_t taken = 0;
    for (size_t i = 0; i < t->side && taken < n; i++)
        if (t->held[i]) {
            draw->slot[taken] = (uint32_t)i;
            draw->omega[taken++] =
                t->dealer->unscaled ? 1 : (float)(scale * t->omega[i]);
        }
    assert(taken == n);
    return RF_OK;
}

static rf_status deal_cluster(const table *t, const rf_cluster *cluster,
                              rf_error *err)
{
    const rf_dealer *d = t->dealer;
    for (size_t i = 0; i < t->side; i++) {
        t->held[i] = i < cluster->n;
        t->omega[i] = 1;
    }
    bool has_choice = cluster->n < cluster->count;
    rf_sampler *sampler = NULL;
    bool samples = has_choice && !rf_strategy_is_prism(d->strategy);
    if (has_choice && d->strategy == RF_CUSTOM)
        RF_TRY(rf_designer_ask(t->pi, t->omega, &d->designer, cluster,
                               t->tensor->name, d->round, err));
    else if (samples || (has_choice && d->strategy == RF_PRISM_WALLENIUS))
        rf_strategy_design(t->pi, t->omega, d->strategy, cluster);
    if (samples)
        RF_TRY(rf_sampler_create(&sampler, d->sampler, t->pi, cluster->count,
                                 cluster->n, err));

    rf_random of_layer =
        rf_random_stream(d->seed, "terms", d->round, t->tensor->name);
    rf_status st = RF_OK;
    for (size_t c = 0; st == RF_OK && c < d->member_count; c++) {
        if (d->members[c].keep != cluster->keep)
            continue;
        rf_random random = rf_random_branch(&of_layer, d->members[c].name);
        if (sampler)
            rf_sampler_draw(t->held, sampler, &random);
        else if (has_choice)
            st = rf_prism_draw(t->held, cluster, &random, err);
        if (st == RF_OK)
            st = record(&t->layer->draws[c], t, cluster->n, err);
    }
    rf_sampler_destroy(sampler);
    return st;
}

/* Lists the terms that anyone holds, and points the draws into that list. */
static rf_status unite(const table *t, rf_error *err)
{
    rf_draw *first = t->layer->draws, *end = first + t->dealer->member_count;
    size_t count = 0;
    for (size_t i = 0; i < t->side; i++)
        t->held[i] = i < t->dealer->leading;
    for (const rf_draw *draw = first; draw < end; draw++)
        for (size_t j = 0; j < draw->count; j++)
            t->held[draw->slot[j]] = true;
    for (size_t i = 0; i < t->side; i++) {
        t->slot[i] = (uint32_t)count;
        count += t->held[i];
    }

    RF_TRY(rf_terms_reserve(&t->layer->terms, t->tensor, count, err));
    for (size_t i = 0; i < t->side; i++)
        if (t->held[i])
            t->layer->terms.index[t->slot[i]] = (int32_t)i;
    for (rf_draw *draw = first; draw < end; draw++)
        for (size_t j = 0; j < draw->count; j++)
            draw->slot[j] = t->slot[draw->slot[j]];
    return RF_OK;
}

static rf_status deal(const table *t, rf_error *err)
{
    const rf_dealer *d = t->dealer;
    size_t sizes[RF_KEEP_ALL + 1] = {0};
    for (size_t c = 0; c < d->member_count; c++)
        sizes[d->members[c].keep]++;
    for (size_t c = 0; c < d->member_count; c++) {
        rf_keep keep = d->members[c].keep;
        size_t n = d->quotas ? d->quotas[c] : rf_keep_terms(keep, t->side);
        rf_cluster cluster = {t->values, t->live, n, sizes[keep], keep};
        sizes[keep] = 0; /* the first member stands for its class */
        if (keep == RF_KEEP_ALL || cluster.clients == 0)
            continue;
        if (d->cluster_size)
            cluster.clients = d->cluster_size;
        RF_TRY(deal_cluster(t, &cluster, err));
    }
    return unite(t, err);
}

rf_status rf_deal_layer(rf_layer_plan *layer, const rf_dealer *dealer,
                        const rf_tensor *tensor, const double *values,
                        size_t live, rf_error *err)
{
    size_t side = rf_tensor_side(tensor);
    table t = {
        .dealer = dealer,
        .tensor = tensor,
        .layer = layer,
        .values = values,
        .side = side,
        .live = live,
        .pi = rf_malloc(side, sizeof *t.pi),
        .omega = rf_malloc(side, sizeof *t.omega),
        .held = rf_malloc(side, sizeof *t.held),
        .slot = rf_malloc(side, sizeof *t.slot),
    };
    rf_status st = t.pi && t.omega && t.held && t.slot ? deal(&t, err)
                                                       : rf_fail_nomem(err);
    free(t.pi);
    free(t.omega);
    free(t.held);
    free(t.slot);
    return st == RF_OK ? st : rf_fail_in(err, st, "tensor '%s'", tensor->name);
}
