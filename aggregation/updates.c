/* Reading updates, judging them and weighing them. */
#include <float.h>
#include <math.h>

#include "aggregation/fold.h"
#include "core/memory.h"

static rf_status read_shard(const void **values, void *scratch, void *shards,
                            size_t client, size_t layer, rf_span span,
                            rf_error *err)
{
    return rf_tensor_peek(values, scratch,
                          &((rf_model **)shards)[client]->tensors[layer], span,
                          err);
}

rf_updates rf_updates_in_memory(rf_model **shards)
{
    return (rf_updates){read_shard, shards};
}

static size_t scratch_bytes(const rf_aggregation *a, size_t client,
                            size_t layer)
{
    const rf_tensor *t = &a->model->tensors[layer];
    size_t terms = a->plan->layers[layer].draws[client].count,
           count = rf_tensor_values(t, terms);
    return (terms ? count : rf_block_at(0, count).count) *
           rf_tensor_value_size(t);
}

size_t rf_largest_update(const rf_aggregation *a, size_t layer)
{
    size_t most = 0;
    for (size_t c = 0; c < a->plan->client_count; c++)
        most = rf_max(most, scratch_bytes(a, c, layer));
    return most;
}

size_t rf_largest_update_of(const rf_aggregation *a, size_t client)
{
    size_t most = 0;
    for (size_t i = 0; i < a->layer_count; i++)
        most = rf_max(most, scratch_bytes(a, client, a->layers[i]));
    return most;
}

rf_status rf_read_terms(const float **values, void *scratch,
                        const rf_aggregation *a, size_t client, size_t layer,
                        rf_error *err)
{
    size_t count = rf_tensor_values(&a->model->tensors[layer],
                                    a->plan->layers[layer].draws[client].count);
    const void *read;
    RF_TRY(a->updates->read(&read, scratch, a->updates->context, client, layer,
                            (rf_span){0, count}, err));
    *values = read;
    return RF_OK;
}

/* An infinity passes only where the model has it too, as a mask may. */
static bool block_is_sound(const float *values, const float *model,
                           size_t count)
{
    if (isfinite(rf_sum_squares(values, count)))
        return true;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]) && values[i] != model[i])
            return false;
    return true;
}

/* No element of u diag(omega) v can exceed max(omega) (|u|^2 + |v|^2) / 2. A
 * client may use only its part of float32's range, because RF_FACTORS adds up
 * the terms of different clients where the other rules average them. */
static bool terms_are_sound(const float *values, const rf_tensor *t,
                            const rf_draw *draw, size_t clients)
{
    float omega = 1; /* as a double it crashes GCC 12 on Arm */
    for (size_t i = 0; i < draw->count; i++)
        omega = fmaxf(omega, fabsf(draw->omega[i]));
    return omega * rf_sum_squares(values, rf_tensor_values(t, draw->count)) <=
           FLT_MAX / (double)clients;
}

static rf_status judge(bool *sound, void *scratch, const rf_aggregation *a,
                       size_t client, size_t layer, rf_error *err)
{
    const rf_tensor *t = &a->model->tensors[layer];
    const rf_draw *draw = &a->plan->layers[layer].draws[client];
    *sound = true;
    if (t->role == RF_ROLE_FROZEN || !rf_dtype_is_float(t->dtype))
        return RF_OK;
    if (draw->count) {
        const float *terms;
        RF_TRY(rf_read_terms(&terms, scratch, a, client, layer, err));
        *sound = terms_are_sound(terms, t, draw, a->plan->client_count);
        return RF_OK;
    }
    size_t total = rf_tensor_values(t, 0);
    for (size_t at = 0; *sound && at < total; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, total);
        const void *values;
        RF_TRY(a->updates->read(&values, scratch, a->updates->context, client,
                                layer, block, err));
        *sound =
            block_is_sound(values, (const float *)t->data + at, block.count);
    }
    return RF_OK;
}

typedef struct {
    const rf_aggregation *a;
    const double *examples;
    double *faults;
} measurement;

static rf_status measure_client(void *context, size_t client, size_t worker,
                                rf_error *err)
{
    const measurement *m = context;
    const rf_aggregation *a = m->a;
    m->faults[client] = 0;
    if (m->examples[client] == 0)
        return RF_OK;
    void *scratch = rf_malloc(rf_largest_update_of(a, client), 1);
    if (!scratch)
        return rf_fail_nomem(err);

    rf_status st = RF_OK;
    for (size_t i = 0; st == RF_OK && i < a->layer_count; i++) {
        bool sound;
        st = judge(&sound, scratch, a, client, a->layers[i], err);
        if (!sound)
            m->faults[client] =
                fmax(m->faults[client], (double)a->layers[i] + 1);
    }
    free(scratch);
    return st;
}

rf_status rf_aggregate_measure(double *faults, const rf_aggregation *a,
                               const double *examples, rf_error *err)
{
    measurement m = {.a = a, .examples = examples, .faults = faults};
    return rf_pool_run(a->backend->pool, a->plan->client_count, measure_client,
                       &m, err);
}

bool rf_aggregate_shares(double *shares, const rf_plan *plan,
                         const double *examples, double capacity_weight)
{
    /* Relative to the strongest that answered, the powers cannot all be 0. */
    double strongest = 0, total = 0;
    for (size_t c = 0; c < plan->client_count; c++)
        if (examples[c] > 0)
            strongest = fmax(strongest, plan->keeps[c]);
    for (size_t c = 0; c < plan->client_count; c++) {
        shares[c] =
            examples[c] > 0
                ? examples[c] * pow(plan->keeps[c] / strongest, capacity_weight)
                : 0;
        total += shares[c];
    }
    for (size_t c = 0; total > 0 && c < plan->client_count; c++)
        shares[c] /= total;
    return total > 0;
}
