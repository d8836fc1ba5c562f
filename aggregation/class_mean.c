/* The mean of a class's factors. It is linear in what the members send, so a
 * sum of their updates is all that it needs. */
#include "aggregation/fold.h"

static bool is_member(const rf_fold *fold, size_t client, size_t leader)
{
    const rf_keep *keeps = fold->a->plan->keeps;
    return fold->shares[client] > 0 && keeps[client] == keeps[leader];
}

bool rf_fold_leads_class(const rf_fold *fold, size_t client)
{
    size_t first = 0;
    while (first < client && !is_member(fold, first, client))
        first++;
    return first == client;
}

static rf_status start_from_sent(const rf_class_mean *mean,
                                 const rf_aggregation *a, size_t layer,
                                 size_t terms, float part, rf_error *err)
{
    const rf_tensor *t = &a->model->tensors[layer];
    const float *u = a->plan->layers[layer].terms.u;
    size_t of_u = terms * rf_tensor_rows(t), of_v = terms * rf_tensor_cols(t);
    RF_TRY(rf_plan_read_v(mean->v, a->plan, layer, 0, of_v, err));
    for (size_t i = 0; i < of_u; i++)
        mean->u[i] = part * u[i];
    for (size_t i = 0; i < of_v; i++)
        mean->v[i] *= part;
    return RF_OK;
}

/* An update has the terms of u as columns. */
static void add_update(const rf_class_mean *mean, const rf_tensor *t,
                       size_t terms, const float *u, float part)
{
    size_t rows = rf_tensor_rows(t), of_v = terms * rf_tensor_cols(t);
    const float *v = u + rows * terms;
    for (size_t i = 0; i < terms; i++)
        for (size_t r = 0; r < rows; r++)
            mean->u[i * rows + r] += part * u[r * terms + i];
    for (size_t i = 0; i < of_v; i++)
        mean->v[i] += part * v[i];
}

rf_status rf_fold_class(rf_class_mean *mean, void *scratch, const rf_fold *fold,
                        size_t leader, size_t layer, rf_error *err)
{
    const rf_aggregation *a = fold->a;
    size_t clients = a->plan->client_count,
           terms = a->plan->layers[layer].draws[leader].count;
    double clipped = mean->share = 0;
    for (size_t c = leader; c < clients; c++)
        if (is_member(fold, c, leader)) {
            mean->share += fold->shares[c];
            clipped += fold->shares[c] * (1 - rf_fold_scale(fold, c));
        }
    RF_TRY(start_from_sent(mean, a, layer, terms,
                           (float)(clipped / mean->share), err));
    for (size_t c = leader; c < clients; c++) {
        double part = fold->shares[c] * rf_fold_scale(fold, c) / mean->share;
        if (!is_member(fold, c, leader) || part == 0)
            continue;
        const float *values;
        RF_TRY(rf_read_terms(&values, scratch, a, c, layer, err));
        add_update(mean, &a->model->tensors[layer], terms, values, (float)part);
    }
    return RF_OK;
}
