#include "aggregation/fold.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"

/* Shares that come this close to 1 sum to it. */
#define SHARE_ROUNDING 1e-9

rf_status rf_rule_check(rf_rule rule, rf_keep least, rf_keep most,
                        rf_error *err)
{
    if (rule == RF_FACTORS && most == RF_KEEP_ALL && least < most)
        return rf_fail(err, RF_EINVAL,
                       "--aggregate factors cannot mix clients at keep 1 with "
                       "sharded ones; use fedhm or delta");
    return RF_OK;
}

size_t rf_fold_holders(const rf_fold *fold, size_t layer, bool as_terms)
{
    const rf_plan *plan = fold->a->plan;
    size_t count = 0;
    for (size_t c = 0; c < plan->client_count; c++)
        count += fold->shares[c] > 0 &&
                 (plan->layers[layer].draws[c].count > 0) == as_terms;
    return count;
}

/* Whole tensors are folded a block at a time, and each block is a job. */
typedef struct {
    const rf_fold *fold;
    size_t layer;
    rf_span span;
} block;

static rf_status read_block(const void **values, void *scratch, const block *b,
                            size_t client, rf_error *err)
{
    const rf_updates *updates = b->fold->a->updates;
    return updates->read(values, scratch, updates->context, client, b->layer,
                         b->span, err);
}

static double block_scale(const block *b, size_t client)
{
    const rf_aggregation *a = b->fold->a;
    return a->buffer_scales && !rf_tensor_trains(&a->model->tensors[b->layer])
               ? a->buffer_scales[client]
               : rf_fold_scale(b->fold, client);
}

static rf_status take_largest(const block *b, void *scratch, rf_error *err)
{
    const rf_aggregation *a = b->fold->a;
    const rf_tensor *t = &a->model->tensors[b->layer];
    size_t size = rf_tensor_value_size(t);
    char *held = (char *)t->data + b->span.first * size;
    bool first = true;
    for (size_t c = 0; c < a->plan->client_count; c++) {
        if (b->fold->shares[c] == 0 || rf_fold_scale(b->fold, c) < 1)
            continue;
        const void *values;
        RF_TRY(read_block(&values, scratch, b, c, err));
        if (first)
            memcpy(held, values, b->span.count * size);
        else
            rf_dtype_raise(held, values, t->dtype, b->span.count);
        first = false;
    }
    return RF_OK;
}

/* What the tensor as it was counts for: the part of each change that is clipped
 * off. Under RF_DELTA it also stands in for the sharded clients, whose changes
 * come later, and for whatever the shares leave of 1. */
static double standing_share(const block *b)
{
    const rf_fold *fold = b->fold;
    const rf_draw *draws = fold->a->plan->layers[b->layer].draws;
    double clipped = 0, left = 1;
    for (size_t c = 0; c < fold->a->plan->client_count; c++)
        if (draws[c].count == 0) {
            clipped += fold->shares[c] * (1 - block_scale(b, c));
            left -= fold->shares[c];
        }
    bool adds = fold->rule == RF_DELTA || fold->rule == RF_CLASS_MEANS;
    return adds && fabs(left) > SHARE_ROUNDING ? clipped + left : clipped;
}

/* `sum` is zeroed scratch. */
static rf_status average(const block *b, double *sum, void *scratch,
                         rf_error *err)
{
    const rf_aggregation *a = b->fold->a;
    float *w = (float *)a->model->tensors[b->layer].data + b->span.first;
    for (size_t c = 0; c < a->plan->client_count; c++) {
        double share = b->fold->shares[c] * block_scale(b, c);
        if (share == 0 || a->plan->layers[b->layer].draws[c].count > 0)
            continue;
        const void *values;
        RF_TRY(read_block(&values, scratch, b, c, err));
        for (size_t i = 0; i < b->span.count; i++)
            sum[i] += share * ((const float *)values)[i];
    }
    double standing = standing_share(b);
    for (size_t i = 0; standing != 0 && i < b->span.count; i++)
        sum[i] += standing * w[i];
    for (size_t i = 0; i < b->span.count; i++)
        w[i] = (float)sum[i];
    return RF_OK;
}

static rf_status fold_block(void *blocks, size_t job, size_t worker,
                            rf_error *err)
{
    const block *b = (block *)blocks + job;
    const rf_tensor *t = &b->fold->a->model->tensors[b->layer];
    void *scratch = rf_malloc(b->span.count, rf_tensor_value_size(t));
    double *sum = rf_calloc(b->span.count, sizeof *sum);
    rf_status st;
    if (!scratch || !sum)
        st = rf_fail_nomem(err);
    else if (rf_dtype_is_float(t->dtype))
        st = average(b, sum, scratch, err);
    else
        st = take_largest(b, scratch, err);
    free(scratch);
    free(sum);
    return st;
}

/* Returns how many there are; `out` may be NULL. */
static size_t list_blocks(block *out, const rf_fold *fold)
{
    size_t count = 0;
    for (size_t i = 0; i < fold->a->layer_count; i++) {
        size_t layer = fold->a->layers[i];
        const rf_tensor *t = &fold->a->model->tensors[layer];
        if (t->role == RF_ROLE_FROZEN ||
            rf_fold_holders(fold, layer, false) == 0)
            continue;
        size_t total = rf_tensor_values(t, 0);
        for (size_t at = 0; at < total; at += RF_BLOCK_VALUES, count++)
            if (out)
                out[count] = (block){fold, layer, rf_block_at(at, total)};
    }
    return count;
}

rf_status rf_fold_whole(const rf_fold *fold, rf_error *err)
{
    const rf_aggregation *a = fold->a;
    block *blocks = rf_malloc(list_blocks(NULL, fold), sizeof *blocks);
    rf_status st =
        blocks ? rf_pool_run(a->backend->pool, list_blocks(blocks, fold),
                             fold_block, blocks, err)
               : rf_fail_nomem(err);
    free(blocks);
    RF_TRY(st);
    for (size_t i = 0; i < a->layer_count; i++) {
        size_t layer = a->layers[i];
        const rf_tensor *t = &a->model->tensors[layer];
        if (t->role == RF_ROLE_FACTOR && rf_fold_holders(fold, layer, false))
            RF_TRY(a->backend->push(a->backend, a->weights[layer].buffer,
                                    rf_tensor_values(t, 0), err));
    }
    return RF_OK;
}

rf_status rf_aggregate_fold(const rf_aggregation *a, rf_rule rule,
                            const double *shares, rf_error *err)
{
    rf_fold fold = {a, rule == RF_TRUNCATED ? RF_DELTA : rule, shares};
    for (size_t i = 0; i < a->layer_count; i++)
        if (rf_fold_holders(&fold, a->layers[i], true) &&
            rf_fold_holders(&fold, a->layers[i], false))
            RF_TRY(rf_rule_check(rule, 0, RF_KEEP_ALL, err));
    RF_TRY(rf_fold_whole(&fold, err));
    return rf_fold_terms(&fold, err);
}

rf_status rf_aggregate_truncate(const rf_aggregation *a, const double *shares,
                                rf_fade fade, rf_error *err)
{
    return rf_fold_terms(&(rf_fold){a, RF_TRUNCATED, shares, fade}, err);
}
