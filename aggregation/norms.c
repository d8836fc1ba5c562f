/* With dU = U' - U and dV = V' - V, an update U' w V' - U w V is P^T Q for
 *
 *   P = [dU w, U w]^T and Q = [V'; dV],
 *
 * in which nothing large cancels. Its squared norm is the sum of the elements
 * of (P P^T) . (Q Q^T). */
#include "aggregation/norms.h"

#include <math.h>

#include "aggregation/fold.h"
#include "core/memory.h"

/* How much of P or Q is held at a time. */
#define STRIP ((size_t)512)

/* The relative error of a float32 product as deep as a fold's. */
#define FOLD_ROUNDING 2e-5

typedef struct {
    const rf_aggregation *a;
    size_t layer, rows, cols;
    const rf_draw *draw;
    const float *u, *v;  /* as trained */
    float *sent_v;       /* (terms, cols) */
    double *strip;       /* (2 terms, STRIP) */
    double *of_p, *of_q; /* (2 terms, 2 terms), the lower triangles */
} pair;

static void fill_p(const pair *p, size_t first, size_t count)
{
    const rf_terms *sent = &p->a->plan->layers[p->layer].terms;
    size_t n = p->draw->count;
    for (size_t i = 0; i < n; i++) {
        const float *before = sent->u + p->draw->slot[i] * p->rows + first;
        double omega = p->draw->omega[i];
        for (size_t r = 0; r < count; r++) {
            double after = p->u[(first + r) * n + i];
            p->strip[i * count + r] = omega * (after - before[r]);
            p->strip[(n + i) * count + r] = omega * before[r];
        }
    }
}

static void fill_q(const pair *p, size_t first, size_t count)
{
    size_t n = p->draw->count;
    for (size_t i = 0; i < n; i++) {
        const float *after = p->v + i * p->cols + first,
                    *before = p->sent_v + i * p->cols + first;
        for (size_t j = 0; j < count; j++) {
            p->strip[i * count + j] = after[j];
            p->strip[(n + i) * count + j] = (double)after[j] - before[j];
        }
    }
}

static void gather(double *gram, const pair *p, size_t length,
                   void (*fill)(const pair *p, size_t first, size_t count))
{
    for (size_t first = 0; first < length; first += STRIP) {
        size_t count = rf_min(STRIP, length - first);
        fill(p, first, count);
        rf_openblas_gram(gram, p->strip, 2 * p->draw->count, count, first > 0);
    }
}

static double product_square(const pair *p)
{
    size_t side = 2 * p->draw->count;
    double square = 0, bulk = 0;
    for (size_t i = 0; i < side; i++) {
        const double *x = p->of_p + i * side, *y = p->of_q + i * side;
        for (size_t j = 0; j < i; j++)
            square += 2 * x[j] * y[j];
        square += x[i] * y[i];
        bulk += sqrt(x[i] * y[i]);
    }
    return fmax(square, pow(FOLD_ROUNDING * bulk, 2));
}

/* Each factor's change, as it would tell on the other if that were as sent. */
static double factor_square(const pair *p)
{
    size_t n = p->draw->count, diagonal = 2 * n + 1;
    double square = 0;
    for (size_t i = 0; i < n; i++) {
        double omega = pow(p->draw->omega[i], 2),
               u = p->of_p[(n + i) * diagonal] / omega,
               v = rf_sum_squares(p->sent_v + i * p->cols, p->cols);
        square += fmax(u, v) *
                  (p->of_p[i * diagonal] + omega * p->of_q[(n + i) * diagonal]);
    }
    return square;
}

static double values_square(const pair *p)
{
    size_t n = p->draw->count, diagonal = 2 * n + 1;
    double square = 0;
    for (size_t i = 0; i < n; i++)
        square += p->of_p[i * diagonal] / pow(p->draw->omega[i], 2) +
                  p->of_q[(n + i) * diagonal];
    return square;
}

static rf_status compare_terms(rf_squares *square, pair *p, rf_rule rule,
                               rf_error *err)
{
    if (!p->sent_v || !p->strip)
        return rf_fail_nomem(err);
    size_t n = p->draw->count;
    for (size_t i = 0; i < n; i++)
        RF_TRY(rf_plan_read_v(p->sent_v + i * p->cols, p->a->plan, p->layer,
                              p->draw->slot[i] * p->cols, p->cols, err));
    p->v = p->u + p->rows * n;
    p->of_p = p->strip + 2 * n * STRIP;
    p->of_q = p->of_p + 4 * n * n;
    gather(p->of_p, p, p->rows, fill_p);
    gather(p->of_q, p, p->cols, fill_q);
    bool meets = rule == RF_FACTORS || rule == RF_CLASS_MEANS;
    *square =
        (rf_squares){fmax(product_square(p), meets ? factor_square(p) : 0),
                     values_square(p)};
    return RF_OK;
}

static rf_status measure_terms(rf_squares *square, void *scratch,
                               const rf_aggregation *a, rf_rule rule,
                               size_t client, size_t layer, rf_error *err)
{
    const rf_tensor *t = &a->model->tensors[layer];
    pair p = {a, layer, rf_tensor_rows(t), rf_tensor_cols(t),
              &a->plan->layers[layer].draws[client]};
    RF_TRY(rf_read_terms(&p.u, scratch, a, client, layer, err));
    size_t n = p.draw->count;
    p.sent_v = rf_malloc(n * p.cols, sizeof *p.sent_v);
    p.strip = rf_malloc(2 * n * (STRIP + 4 * n), sizeof *p.strip);
    rf_status st = compare_terms(square, &p, rule, err);
    free(p.sent_v);
    free(p.strip);
    return st;
}

/* A mask's infinities have not moved if they are still there. */
static double squared_distance(const float *x, const float *y, size_t count)
{
    enum { WAYS = 8 }; /* partial sums, which the compiler keeps in vectors */
    double partial[WAYS] = {0}, sum = 0;
    size_t whole = count - count % WAYS;
    for (size_t i = 0; i < whole; i += WAYS)
        for (size_t j = 0; j < WAYS; j++)
            partial[j] += pow((double)x[i + j] - y[i + j], 2);
    for (size_t j = 0; j < WAYS; j++)
        sum += partial[j];
    if (!isfinite(sum)) {
        sum = 0;
        whole = 0;
    }
    for (size_t i = whole; i < count; i++)
        sum += x[i] == y[i] ? 0 : pow((double)x[i] - y[i], 2);
    return sum;
}

static rf_status measure_whole(rf_squares *square, void *scratch,
                               const rf_aggregation *a, size_t client,
                               size_t layer, rf_error *err)
{
    const rf_tensor *t = &a->model->tensors[layer];
    size_t total = rf_tensor_values(t, 0);
    double sum = 0;
    for (size_t at = 0; at < total; at += RF_BLOCK_VALUES) {
        rf_span block = rf_block_at(at, total);
        const void *values;
        RF_TRY(a->updates->read(&values, scratch, a->updates->context, client,
                                layer, block, err));
        sum += squared_distance(values, (float *)t->data + at, block.count);
    }
    *square = (rf_squares){sum, sum};
    return RF_OK;
}

typedef struct {
    rf_squares *squares;
    const rf_aggregation *a;
    rf_rule rule;
    const double *examples;
} survey;

static rf_status measure_client(void *context, size_t client, size_t worker,
                                rf_error *err)
{
    const survey *s = context;
    const rf_aggregation *a = s->a;
    if (s->examples[client] == 0)
        return RF_OK;
    void *scratch = rf_malloc(rf_largest_update_of(a, client), 1);
    rf_status st = scratch ? RF_OK : rf_fail_nomem(err);
    for (size_t i = 0; st == RF_OK && i < a->layer_count; i++) {
        size_t layer = a->layers[i];
        const rf_tensor *t = &a->model->tensors[layer];
        rf_squares *square = &s->squares[client * a->model->count + layer];
        if (a->plan->layers[layer].draws[client].count)
            st = measure_terms(square, scratch, a, s->rule, client, layer, err);
        else if (t->role != RF_ROLE_FROZEN && rf_dtype_is_float(t->dtype))
            st = measure_whole(square, scratch, a, client, layer, err);
    }
    free(scratch);
    return st;
}

rf_status rf_aggregate_norms(rf_squares *squares, const rf_aggregation *a,
                             rf_rule rule, const double *examples,
                             rf_error *err)
{
    return rf_pool_run(a->backend->pool, a->plan->client_count, measure_client,
                       &(survey){squares, a, rule, examples}, err);
}
