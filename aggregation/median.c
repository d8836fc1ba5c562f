#include "aggregation/median.h"

#include <math.h>
#include <string.h>

#include "aggregation/fold.h"
#include "core/memory.h"

/* Shares have settled once none changes by more than this part of itself. */
#define SETTLED 0.02

/* The updates of one layer, as vectors of one space. First come the tensor's
 * values, if any client has it whole, and then u and v of each term of the
 * plan. */
typedef struct {
    const rf_aggregation *a;
    size_t layer, rows, cols;
    size_t whole, size;
    float *change, *mean; /* (size) */
    void *scratch;
} space;

static rf_status load_whole(const space *s, size_t client, rf_error *err)
{
    const rf_updates *updates = s->a->updates;
    const float *sent = s->a->model->tensors[s->layer].data;
    for (size_t at = 0; at < s->whole; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, s->whole);
        const void *values;
        RF_TRY(updates->read(&values, s->scratch, updates->context, client,
                             s->layer, block, err));
        for (size_t i = 0; i < block.count; i++)
            s->change[at + i] = ((const float *)values)[i] - sent[at + i];
    }
    return RF_OK;
}

static rf_status load_terms(const space *s, size_t client, rf_error *err)
{
    const rf_layer_plan *plan = &s->a->plan->layers[s->layer];
    const rf_draw *draw = &plan->draws[client];
    const float *u;
    RF_TRY(rf_read_terms(&u, s->scratch, s->a, client, s->layer, err));
    const float *v = u + s->rows * draw->count;
    for (size_t i = 0; i < draw->count; i++) {
        size_t slot = draw->slot[i];
        float *du = s->change + s->whole + slot * (s->rows + s->cols),
              *dv = du + s->rows;
        for (size_t r = 0; r < s->rows; r++)
            du[r] = u[r * draw->count + i] - plan->terms.u[slot * s->rows + r];
        RF_TRY(rf_plan_read_v(dv, s->a->plan, s->layer, slot * s->cols, s->cols,
                              err));
        for (size_t j = 0; j < s->cols; j++)
            dv[j] = v[i * s->cols + j] - dv[j];
    }
    return RF_OK;
}

static rf_status load_change(const space *s, size_t client, rf_error *err)
{
    memset(s->change, 0, s->size * sizeof *s->change);
    return s->a->plan->layers[s->layer].draws[client].count
               ? load_terms(s, client, err)
               : load_whole(s, client, err);
}

typedef struct {
    double *squares;
    rf_fold fold;
} survey;

static rf_status compare_with_mean(const survey *all, const space *s,
                                   rf_error *err)
{
    const rf_fold *fold = &all->fold;
    size_t clients = s->a->plan->client_count;
    for (size_t c = 0; c < clients; c++) {
        if (fold->shares[c] == 0)
            continue;
        RF_TRY(load_change(s, c, err));
        float part = (float)(fold->shares[c] * rf_fold_scale(fold, c));
        for (size_t i = 0; i < s->size; i++)
            s->mean[i] += part * s->change[i];
    }
    for (size_t c = 0; c < clients; c++) {
        if (fold->shares[c] == 0)
            continue;
        RF_TRY(load_change(s, c, err));
        float scale = (float)rf_fold_scale(fold, c);
        for (size_t i = 0; i < s->size; i++)
            s->change[i] = scale * s->change[i] - s->mean[i];
        all->squares[c * s->a->model->count + s->layer] =
            rf_sum_squares(s->change, s->size);
    }
    return RF_OK;
}

static rf_status measure_layer(void *context, size_t job, size_t worker,
                               rf_error *err)
{
    const survey *all = context;
    const rf_aggregation *a = all->fold.a;
    size_t layer = a->layers[job];
    const rf_tensor *t = &a->model->tensors[layer];
    if (!rf_tensor_trains(t) || !rf_dtype_is_float(t->dtype))
        return RF_OK;
    space s = {a, layer, rf_tensor_rows(t), rf_tensor_cols(t)};
    if (rf_fold_holders(&all->fold, layer, false))
        s.whole = rf_tensor_values(t, 0);
    s.size = s.whole + a->plan->layers[layer].terms.count * (s.rows + s.cols);
    s.change = rf_malloc(s.size, sizeof *s.change);
    s.mean = rf_calloc(s.size, sizeof *s.mean);
    s.scratch = rf_malloc(rf_largest_update(a, layer), 1);
    rf_status st = s.change && s.mean && s.scratch
                       ? compare_with_mean(all, &s, err)
                       : rf_fail_nomem(err);
    free(s.change);
    free(s.mean);
    free(s.scratch);
    return st;
}

rf_status rf_median_distances(double *squares, const rf_aggregation *a,
                              const double *shares, rf_error *err)
{
    return rf_pool_run(a->backend->pool, a->layer_count, measure_layer,
                       &(survey){squares, {.a = a, .shares = shares}}, err);
}

/* The limits keep every share finite and above 0, for an update that is the
 * mean itself as for one whose distance has overflowed. */
static double closeness(const double *squares, size_t layers)
{
    double sum = 0;
    for (size_t layer = 0; layer < layers; layer++)
        sum += squares[layer];
    return 1 / fmax(fmin(sqrt(sum), 1e60), 1e-30);
}

bool rf_median_step(double *shares, const double *squares, size_t clients,
                    size_t layers)
{
    double total = 0;
    for (size_t c = 0; c < clients; c++)
        total += shares[c] > 0 ? closeness(squares + c * layers, layers) : 0;
    bool settled = true;
    for (size_t c = 0; c < clients; c++) {
        if (shares[c] == 0)
            continue;
        double next = closeness(squares + c * layers, layers) / total;
        settled &= fabs(next - shares[c]) <= SETTLED * shares[c];
        shares[c] = next;
    }
    return settled;
}
