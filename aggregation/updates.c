/* Reading updates, judging them and weighing them. */
#include <float.h>
#include <math.h>

#include "aggregation/fold.h"
#include "core/memory.h"

static rf_status read_shard(const void **values, void *scratch, void *shards,
                            size_t client, size_t layer, rf_error *err)
{
    *values = ((rf_model **)shards)[client]->tensors[layer].data;
    return RF_OK;
}

rf_updates rf_updates_in_memory(rf_model **shards)
{
    return (rf_updates){read_shard, shards};
}

size_t rf_largest_update(const rf_aggregation *a, size_t layer)
{
    size_t bytes = 0;
    for (size_t c = 0; c < a->plan->client_count; c++)
        bytes = rf_max(bytes,
                       rf_tensor_bytes(&a->model->tensors[layer],
                                       a->plan->layers[layer].draws[c].count));
    return bytes;
}

/* An infinity passes only where the model has it too, as a mask may. */
static bool whole_is_sound(const float *values, const rf_tensor *t)
{
    size_t count = rf_tensor_values(t, 0);
    if (isfinite(rf_sum_squares(values, count)))
        return true;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]) && values[i] != ((const float *)t->data)[i])
            return false;
    return true;
}

/* No element of u diag(omega) v can exceed max(omega) (|u|^2 + |v|^2) / 2. A
 * client may use only its part of float32's range, because RF_FACTORS adds up
 * the terms of different clients where the other rules average them. */
static bool terms_are_sound(const float *values, const rf_tensor *t,
                            const rf_draw *draw, size_t clients)
{
    double omega = 1;
    for (size_t i = 0; i < draw->count; i++)
        omega = fmax(omega, fabsf(draw->omega[i]));
    return omega * rf_sum_squares(values, rf_tensor_values(t, draw->count)) <=
           FLT_MAX / (double)clients;
}

typedef struct {
    const rf_aggregation *a;
    const double *examples;
    double *faults;
    size_t scratch_bytes;
} measurement;

static rf_status measure_client(void *context, size_t client, size_t worker,
                                rf_error *err)
{
    const measurement *m = context;
    const rf_aggregation *a = m->a;
    m->faults[client] = 0;
    if (m->examples[client] == 0)
        return RF_OK;
    void *scratch = rf_malloc(m->scratch_bytes, 1);
    if (!scratch)
        return rf_fail_nomem(err);

    rf_status st = RF_OK;
    for (size_t i = 0; i < a->layer_count; i++) {
        size_t layer = a->layers[i];
        const rf_tensor *t = &a->model->tensors[layer];
        const rf_draw *draw = &a->plan->layers[layer].draws[client];
        if (t->role == RF_ROLE_FROZEN || !rf_dtype_is_float(t->dtype))
            continue;
        const void *values;
        st = a->updates->read(&values, scratch, a->updates->context, client,
                              layer, err);
        if (st != RF_OK)
            break;
        if (!(draw->count
                  ? terms_are_sound(values, t, draw, a->plan->client_count)
                  : whole_is_sound(values, t)))
            m->faults[client] = fmax(m->faults[client], (double)layer + 1);
    }
    free(scratch);
    return st;
}

rf_status rf_aggregate_measure(double *faults, const rf_aggregation *a,
                               const double *examples, rf_error *err)
{
    measurement m = {.a = a, .examples = examples, .faults = faults};
    for (size_t i = 0; i < a->layer_count; i++)
        m.scratch_bytes =
            rf_max(m.scratch_bytes, rf_largest_update(a, a->layers[i]));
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
