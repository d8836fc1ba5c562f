#include "aggregation/fold.h"

#include <string.h>

#include "core/memory.h"

const char *const rf_rule_names[] = {"fedhm", "factors", "delta", NULL};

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

static rf_status take_largest(const rf_fold *fold, size_t layer, void *scratch,
                              rf_error *err)
{
    const rf_aggregation *a = fold->a;
    rf_tensor *t = &a->model->tensors[layer];
    bool first = true;
    for (size_t c = 0; c < a->plan->client_count; c++) {
        if (fold->shares[c] == 0)
            continue;
        const void *values;
        RF_TRY(a->updates->read(&values, scratch, a->updates->context, c, layer,
                                err));
        if (first)
            memcpy(t->data, values, rf_tensor_bytes(t, 0));
        else
            rf_dtype_raise(t->data, values, t->dtype, rf_tensor_values(t, 0));
        first = false;
    }
    return RF_OK;
}

/* `sum` is zeroed scratch. Under RF_DELTA the model stands in for the sharded
 * clients, whose changes come later. */
static rf_status average(const rf_fold *fold, size_t layer, double *sum,
                         void *scratch, rf_error *err)
{
    const rf_aggregation *a = fold->a;
    float *w = a->model->tensors[layer].data;
    size_t count = rf_tensor_values(&a->model->tensors[layer], 0);
    for (size_t c = 0; c < a->plan->client_count; c++) {
        bool sharded = a->plan->layers[layer].draws[c].count > 0;
        double share = fold->shares[c];
        if (share == 0 || (sharded && fold->rule != RF_DELTA))
            continue;
        const void *values = w;
        if (!sharded)
            RF_TRY(a->updates->read(&values, scratch, a->updates->context, c,
                                    layer, err));
        for (size_t i = 0; i < count; i++)
            sum[i] += share * ((const float *)values)[i];
    }
    for (size_t i = 0; i < count; i++)
        w[i] = (float)sum[i];
    return RF_OK;
}

static rf_status fold_whole_layer(void *context, size_t job, size_t worker,
                                  rf_error *err)
{
    const rf_fold *fold = context;
    size_t layer = fold->a->layers[job];
    const rf_tensor *t = &fold->a->model->tensors[layer];
    if (t->role == RF_ROLE_FROZEN || rf_fold_holders(fold, layer, false) == 0)
        return RF_OK;

    void *scratch = rf_malloc(rf_tensor_bytes(t, 0), 1);
    double *sum = rf_calloc(rf_tensor_values(t, 0), sizeof *sum);
    rf_status st;
    if (!scratch || !sum)
        st = rf_fail_nomem(err);
    else if (rf_dtype_is_float(t->dtype))
        st = average(fold, layer, sum, scratch, err);
    else
        st = take_largest(fold, layer, scratch, err);
    free(scratch);
    free(sum);
    return st;
}

rf_status rf_fold_whole(const rf_fold *fold, rf_error *err)
{
    const rf_aggregation *a = fold->a;
    RF_TRY(rf_pool_run(a->backend->pool, a->layer_count, fold_whole_layer,
                       (void *)fold, err));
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
    rf_fold fold = {a, rule, shares};
    for (size_t i = 0; i < a->layer_count; i++)
        if (rf_fold_holders(&fold, a->layers[i], true) &&
            rf_fold_holders(&fold, a->layers[i], false))
            RF_TRY(rf_rule_check(rule, 0, RF_KEEP_ALL, err));
    RF_TRY(rf_fold_whole(&fold, err));
    return rf_fold_terms(&fold, err);
}
