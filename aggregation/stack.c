/* Folding terms. Each rule adds a sum of rank-one terms to a layer:
 *
 *   fedhm    every client's trained terms, weighted (and the old layer goes)
 *   delta    the same, less the terms that were sent, weighted alike
 *   factors  the mean of each held term, less that term as it was sent
 *
 * Under class-means, each class goes in as one client does under delta.
 *
 * An update that is clipped goes in by its scale, and the terms that it was
 * sent by the rest. A truncation is the same sum, of just the plan's terms, and
 * the old layer goes, or fades.
 *
 * Terms are stacked, many clients deep, so that one product adds them all. A
 * few lanes each work through one layer at a time and reuse their stacks, which
 * keeps memory flat in the number of clients and of layers. */
#include <string.h>

#include "aggregation/fold.h"
#include "backends/sentry.h"
#include "core/memory.h"

/* A product this deep already runs at the BLAS's full speed. */
#define STACK_DEPTH 320

typedef struct {
    bool busy;
    size_t layer, rows, cols, capacity;
    size_t next_client;
    bool sent_pending; /* the sent terms have yet to be taken away */
    float retained;    /* how much of the layer the next product keeps */

    size_t depth;
    float *u, *scales;    /* (depth, rows) and (depth) */
    rf_array scaled_u, v; /* (depth, rows) and (depth, cols) */
    void *scratch;        /* for reading an update */

    /* By sent term: what its holders add up to, and how much of that is clipped
     * off. */
    double *weight, *clipped;
} lane;

typedef struct {
    const rf_fold *fold;
    lane *lanes;
    size_t lane_count, next_layer;
    rf_product *products;
} stacker;

static bool has_work(const rf_fold *fold, size_t layer)
{
    return fold->rule == RF_TRUNCATED
               ? fold->a->plan->layers[layer].terms.count > 0
               : rf_fold_holders(fold, layer, true) > 0;
}

static bool needs_sent(const rf_fold *fold)
{
    return fold->rule != RF_FEDHM || fold->a->scales;
}

/* A client's terms go on the stack together, and so do the sent terms. */
static size_t capacity_for(const rf_fold *fold, size_t layer)
{
    const rf_layer_plan *plan = &fold->a->plan->layers[layer];
    if (fold->rule == RF_TRUNCATED)
        return plan->terms.count;
    size_t drawn = 0, largest = 0;
    for (size_t c = 0; c < fold->a->plan->client_count; c++) {
        drawn += plan->draws[c].count;
        largest = rf_max(largest, plan->draws[c].count);
    }
    size_t sent = needs_sent(fold) ? plan->terms.count : 0;
    return rf_max(rf_max(largest, sent), rf_min(drawn + sent, STACK_DEPTH));
}

static double sharded_share(const rf_fold *fold, size_t layer)
{
    const rf_plan *plan = fold->a->plan;
    double share = 0;
    for (size_t c = 0; c < plan->client_count; c++)
        share += plan->layers[layer].draws[c].count ? fold->shares[c] : 0;
    return share;
}

/* How much of the old layer is left in the new. */
static double retained_by(const rf_fold *fold, size_t layer)
{
    if (fold->rule == RF_FEDHM)
        return rf_fold_holders(fold, layer, false) > 0;
    if (fold->rule != RF_TRUNCATED)
        return 1;
    return fold->fade.keeps_tail
               ? 1 - fold->fade.rate * sharded_share(fold, layer)
               : 0;
}

static void begin_layer(lane *l, const rf_fold *fold, size_t layer)
{
    const rf_tensor *t = &fold->a->model->tensors[layer];
    const rf_layer_plan *plan = &fold->a->plan->layers[layer];
    l->busy = true;
    l->layer = layer;
    l->rows = rf_tensor_rows(t);
    l->cols = rf_tensor_cols(t);
    l->capacity = capacity_for(fold, layer);
    bool cuts = fold->rule == RF_TRUNCATED;
    l->next_client = cuts ? fold->a->plan->client_count : 0;
    l->sent_pending = needs_sent(fold);
    l->retained = (float)retained_by(fold, layer);

    memset(l->weight, 0, plan->terms.count * sizeof *l->weight);
    memset(l->clipped, 0, plan->terms.count * sizeof *l->clipped);
    for (size_t c = 0; c < fold->a->plan->client_count; c++) {
        const rf_draw *draw = &plan->draws[c];
        for (size_t i = 0; i < draw->count; i++) {
            double part =
                fold->shares[c] *
                (cuts || fold->rule == RF_FACTORS ? 1 : draw->omega[i]);
            l->weight[draw->slot[i]] += part;
            l->clipped[draw->slot[i]] += part * (1 - rf_fold_scale(fold, c));
        }
    }
}

static void stack_trained(lane *l, const float *u, const rf_draw *draw,
                          double share)
{
    size_t n = draw->count;
    for (size_t i = 0; i < n; i++) {
        float *column = l->u + (l->depth + i) * l->rows;
        l->scales[l->depth + i] = (float)(share * draw->omega[i]);
        for (size_t r = 0; r < l->rows; r++)
            column[r] = u[r * n + i];
    }
    memcpy(l->v.host + l->depth * l->cols, u + l->rows * n,
           n * l->cols * sizeof *u);
    l->depth += n;
}

/* The stack has a row for each sent term, which gathers that term's mean. */
static void add_to_mean(const lane *l, size_t slot, const float *u,
                        size_t u_step, const float *v, double share)
{
    float part = (float)(share / l->weight[slot]);
    for (size_t r = 0; r < l->rows; r++)
        l->u[slot * l->rows + r] += part * u[r * u_step];
    for (size_t j = 0; j < l->cols; j++)
        l->v.host[slot * l->cols + j] += part * v[j];
}

static void add_to_means(lane *l, const float *u, const rf_draw *draw,
                         double share)
{
    size_t n = draw->count;
    for (size_t i = 0; i < n; i++)
        add_to_mean(l, draw->slot[i], u + i, n, u + l->rows * n + i * l->cols,
                    share);
}

static rf_status stack_class(lane *l, const rf_fold *fold, size_t leader,
                             rf_error *err)
{
    const rf_draw *draw = &fold->a->plan->layers[l->layer].draws[leader];
    rf_class_mean mean = {l->u + l->depth * l->rows,
                          l->v.host + l->depth * l->cols};
    RF_TRY(rf_fold_class(&mean, l->scratch, fold, leader, l->layer, err));
    for (size_t i = 0; i < draw->count; i++)
        l->scales[l->depth++] = (float)(mean.share * draw->omega[i]);
    return RF_OK;
}

static rf_status stack_client(lane *l, const rf_fold *fold, size_t client,
                              rf_error *err)
{
    if (fold->rule == RF_CLASS_MEANS)
        return stack_class(l, fold, client, err);
    double share = fold->shares[client] * rf_fold_scale(fold, client);
    if (share == 0)
        return RF_OK;
    const float *values;
    RF_TRY(rf_read_terms(&values, l->scratch, fold->a, client, l->layer, err));
    (fold->rule == RF_FACTORS ? add_to_means : stack_trained)(
        l, values, &fold->a->plan->layers[l->layer].draws[client], share);
    return RF_OK;
}

/* What a sent term is added with. */
static double sent_scale(const rf_fold *fold, double held, double clipped)
{
    switch (fold->rule) {
    case RF_TRUNCATED:
        return fold->fade.keeps_tail ? fold->fade.rate * held
                                     : 1 - fold->fade.rate * (1 - held);
    case RF_CLASS_MEANS:
        return -held;
    case RF_DELTA:
        return clipped - held;
    case RF_FEDHM:
        return clipped;
    default:
        return held > 0 ? -1 : 0;
    }
}

static rf_status stack_sent(lane *l, const rf_fold *fold, rf_error *err)
{
    const rf_plan *plan = fold->a->plan;
    const rf_terms *sent = &plan->layers[l->layer].terms;
    for (size_t slot = 0; slot < sent->count; slot++) {
        float scale =
            (float)sent_scale(fold, l->weight[slot], l->clipped[slot]);
        if (scale == 0)
            continue;
        float *u = l->u + l->depth * l->rows,
              *v = l->v.host + l->depth * l->cols;
        memcpy(u, sent->u + slot * l->rows, l->rows * sizeof *u);
        RF_TRY(rf_plan_read_v(v, plan, l->layer, slot * l->cols, l->cols, err));
        if (fold->rule == RF_FACTORS && l->clipped[slot] > 0)
            add_to_mean(l, slot, u, 1, v, l->clipped[slot]);
        l->scales[l->depth++] = scale;
    }
    return RF_OK;
}

/* Fills a lane's stack, and frees the lane if that is its layer's last. */
static rf_status fill(void *context, size_t index, size_t worker, rf_error *err)
{
    const stacker *s = context;
    const rf_fold *fold = s->fold;
    const rf_aggregation *a = fold->a;
    lane *l = &s->lanes[index];
    l->depth = 0;
    if (!l->busy)
        return RF_OK;

    const rf_layer_plan *plan = &a->plan->layers[l->layer];
    if (fold->rule == RF_FACTORS && l->next_client == 0) {
        l->depth = plan->terms.count;
        for (size_t i = 0; i < l->depth; i++)
            l->scales[i] = 1;
        memset(l->u, 0, l->depth * l->rows * sizeof(float));
        memset(l->v.host, 0, l->depth * l->cols * sizeof(float));
    }
    for (; l->next_client < a->plan->client_count; l->next_client++) {
        const rf_draw *draw = &plan->draws[l->next_client];
        if (fold->shares[l->next_client] == 0 || draw->count == 0 ||
            (fold->rule == RF_CLASS_MEANS &&
             !rf_fold_leads_class(fold, l->next_client)))
            continue;
        if (fold->rule != RF_FACTORS && l->depth + draw->count > l->capacity)
            return RF_OK;
        RF_TRY(stack_client(l, fold, l->next_client, err));
    }
    if (l->sent_pending) {
        if (l->depth + plan->terms.count > l->capacity)
            return RF_OK;
        RF_TRY(stack_sent(l, fold, err));
    }
    l->busy = false;
    return RF_OK;
}

/* Gives idle lanes the next layers that have terms; false once all is done. */
static bool assign_layers(stacker *s)
{
    const rf_aggregation *a = s->fold->a;
    bool any = false;
    for (lane *l = s->lanes; l < s->lanes + s->lane_count; l++) {
        while (!l->busy && s->next_layer < a->layer_count) {
            size_t layer = a->layers[s->next_layer++];
            if (has_work(s->fold, layer))
                begin_layer(l, s->fold, layer);
        }
        any |= l->busy;
    }
    return any;
}

static rf_status multiply_stacks(const stacker *s, rf_error *err)
{
    const rf_aggregation *a = s->fold->a;
    const rf_backend *backend = a->backend;
    size_t count = 0;
    for (lane *l = s->lanes; l < s->lanes + s->lane_count; l++) {
        if (l->depth == 0)
            continue;
        RF_TRY(backend->push(backend, l->v.buffer, l->depth * l->cols, err));
        s->products[count++] = (rf_product){
            .c = a->weights[l->layer].buffer,
            .a = l->scaled_u.buffer,
            .b = l->v.buffer,
            .m = l->rows,
            .n = l->cols,
            .k = l->depth,
            .lda = l->rows,
            .ldb = l->cols,
            .transpose_a = true,
            .alpha = 1,
            .beta = l->retained,
            .name = a->model->tensors[l->layer].name,
            .unscaled = l->u,
            .scales = l->scales,
        };
        l->retained = 1;
    }
    return rf_multiply(backend, s->products, count, err);
}

/* Every lane gets room for the most demanding layer. */
static rf_status equip_lanes(const stacker *s, rf_error *err)
{
    const rf_aggregation *a = s->fold->a;
    size_t u_count = 0, v_count = 0, depth = 0, terms = 0, scratch_bytes = 0;
    for (size_t i = 0; i < a->layer_count; i++) {
        size_t layer = a->layers[i], capacity = capacity_for(s->fold, layer);
        if (capacity == 0)
            continue;
        u_count = rf_max(u_count,
                         capacity * rf_tensor_rows(&a->model->tensors[layer]));
        v_count = rf_max(v_count,
                         capacity * rf_tensor_cols(&a->model->tensors[layer]));
        depth = rf_max(depth, capacity);
        terms = rf_max(terms, a->plan->layers[layer].terms.count);
        scratch_bytes = rf_max(scratch_bytes, rf_largest_update(a, layer));
    }
    for (lane *l = s->lanes; l < s->lanes + s->lane_count; l++) {
        RF_TRY(rf_array_init(&l->scaled_u, a->backend, NULL, u_count, err));
        RF_TRY(rf_array_init(&l->v, a->backend, NULL, v_count, err));
        l->u = rf_malloc(u_count + depth, sizeof *l->u);
        l->weight = rf_malloc(2 * terms, sizeof *l->weight);
        l->scratch = rf_malloc(scratch_bytes, 1);
        if (!l->u || !l->weight || !l->scratch)
            return rf_fail_nomem(err);
        l->scales = l->u + u_count;
        l->clipped = l->weight + terms;
    }
    return RF_OK;
}

static rf_status run(stacker *s, rf_error *err)
{
    const rf_aggregation *a = s->fold->a;
    RF_TRY(equip_lanes(s, err));
    while (assign_layers(s)) {
        RF_TRY(rf_pool_run(a->backend->pool, s->lane_count, fill, s, err));
        RF_TRY(multiply_stacks(s, err));
    }
    return RF_OK;
}

rf_status rf_fold_terms(const rf_fold *fold, rf_error *err)
{
    const rf_backend *backend = fold->a->backend;
    size_t lane_count =
        rf_min(rf_pool_threads(backend->pool), fold->a->layer_count);
    stacker s = {
        .fold = fold,
        .lanes = rf_calloc(lane_count, sizeof *s.lanes),
        .lane_count = lane_count,
        .products = rf_malloc(lane_count, sizeof *s.products),
    };
    rf_status st = s.lanes && s.products ? run(&s, err) : rf_fail_nomem(err);
    for (size_t i = 0; s.lanes && i < lane_count; i++) {
        rf_array_clear(&s.lanes[i].scaled_u, backend);
        rf_array_clear(&s.lanes[i].v, backend);
        free(s.lanes[i].u);
        free(s.lanes[i].weight);
        free(s.lanes[i].scratch);
    }
    free(s.lanes);
    free(s.products);
    return st;
}
