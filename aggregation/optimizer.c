#include "aggregation/optimizer.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "spectral/whiten.h"

size_t rf_moment_count(const rf_server_optimizer *optimizer)
{
    return optimizer->kind == RF_PLAIN     ? 0
           : optimizer->kind == RF_FEDAVGM ? 1
                                           : 2;
}

rf_shape rf_moment_shape(const rf_server_optimizer *optimizer,
                         const rf_tensor *t, size_t which)
{
    if (!rf_tensor_trains(t))
        return (rf_shape){1, {0}};
    return optimizer->kind == RF_MUON && which == 1 ? (rf_shape){1, {1}}
                                                    : t->shape;
}

float rf_moment_start(const rf_server_optimizer *optimizer, size_t which)
{
    return which == 0 || optimizer->kind == RF_MUON
               ? 0
               : (float)(optimizer->tau * optimizer->tau);
}

typedef struct {
    const rf_change *changes;
    const rf_server_optimizer *optimizer;
    rf_stride *strides; /* by change, under RF_MUON */
} stepping;

/* ---- Value by value ------------------------------------------------------ */

static double adapt(float *m, float *v, double change,
                    const rf_server_optimizer *o)
{
    double square = change * change;
    double excess = o->kind == RF_FEDADAM
                        ? *v - square
                        : square * ((*v > square) - (*v < square));
    *m = (float)(o->momentum * *m + (1 - o->momentum) * change);
    *v = (float)(*v - (1 - o->beta2) * excess);
    return *m / (sqrt((double)*v) + o->tau);
}

static rf_status step_values(void *context, size_t job, size_t worker,
                             rf_error *err)
{
    const stepping *s = context;
    const rf_change *c = &s->changes[job];
    const rf_server_optimizer *o = s->optimizer;
    float *w = c->tensor->data, *m = c->moments[0].data;
    for (size_t i = 0, n = rf_tensor_values(c->tensor, 0); i < n; i++) {
        double change = (double)w[i] - c->before[i], step;
        if (o->kind == RF_FEDAVGM)
            step = m[i] = (float)(o->momentum * m[i] + change);
        else
            step = adapt(&m[i], (float *)c->moments[1].data + i, change, o);
        w[i] = (float)(c->before[i] + o->rate * step);
    }
    return RF_OK;
}

/* ---- Muon ---------------------------------------------------------------- */

/* Its second moment is one number, the tensor's caution: how many times the
 * rate's excess over 1 has been halved. */
static float *caution_of(const rf_change *c)
{
    return c->moments[1].data;
}

/* What a round takes off that, if its change goes the momentum's way. */
#define RECOVERY 0.125F
#define MOST_CAUTION 4

/* A change of this share of a matrix's norm is no gradient step: the clients
 * have nearly converged by themselves, or the server has overshot. */
#define LEAP 0.25

typedef struct {
    bool leaps, agrees;
} verdict;

static verdict judge(const rf_change *c)
{
    enum { WAYS = 8 }; /* partial sums, which the compiler keeps in vectors */
    const float *w = c->tensor->data, *m = c->moments[0].data;
    size_t count = rf_tensor_values(c->tensor, 0);
    double along[WAYS] = {0}, squares[WAYS] = {0};
    for (size_t first = 0; first < count; first += WAYS)
        for (size_t i = 0; i < rf_min(WAYS, count - first); i++) {
            double change = (double)w[first + i] - c->before[first + i];
            along[i] += change * m[first + i];
            squares[i] += change * change;
        }
    for (size_t i = 1; i < WAYS; i++) {
        along[0] += along[i];
        squares[0] += squares[i];
    }
    return (verdict){squares[0] >
                         LEAP * LEAP * rf_sum_squares(c->before, count),
                     along[0] > 0};
}

/* Whitening shortens a matrix's few steep directions, which is what lets its
 * rate pass 1. Any other tensor would oscillate. */
static double rate_of(const rf_change *c, const rf_server_optimizer *o)
{
    double rate = fmin(o->rate, 1);
    return rf_whitens(c->tensor)
               ? rate + (o->rate - rate) * exp2(-(double)*caution_of(c))
               : rate;
}

/* Puts the tensor back as it was, and Nesterov's direction where it was kept.
 * After a leap there is no stride, and the fold's result stands. */
static rf_status aim(void *context, size_t job, size_t worker, rf_error *err)
{
    const stepping *s = context;
    const rf_change *c = &s->changes[job];
    size_t count = rf_tensor_values(c->tensor, 0);
    float *w = c->tensor->data, *m = c->moments[0].data, *before = c->before;
    verdict v = rf_whitens(c->tensor) ? judge(c) : (verdict){0};
    if (v.leaps) {
        memset(m, 0, count * sizeof *m);
        *caution_of(c) = fminf(*caution_of(c) + 1, MOST_CAUTION);
        return RF_OK;
    }
    if (v.agrees)
        *caution_of(c) = fmaxf(*caution_of(c) - RECOVERY, 0);
    float beta = (float)s->optimizer->momentum;
    for (size_t i = 0; i < count; i++) {
        float change = w[i] - before[i];
        w[i] = before[i];
        m[i] = beta * m[i] + change;
        before[i] = change + beta * m[i];
    }
    s->strides[job] = (rf_stride){c->tensor, before, rate_of(c, s->optimizer)};
    return RF_OK;
}

static rf_status step_muon(stepping *s, size_t count, const rf_backend *backend,
                           rf_error *err)
{
    RF_TRY(rf_pool_run(backend->pool, count, aim, s, err));
    size_t aimed = 0;
    for (size_t i = 0; i < count; i++)
        if (s->strides[i].tensor)
            s->strides[aimed++] = s->strides[i];
    return rf_add_whitened(s->strides, aimed, backend, err);
}

rf_status rf_server_step(const rf_change *changes, size_t count,
                         const rf_server_optimizer *optimizer,
                         const rf_backend *backend, rf_error *err)
{
    stepping s = {changes, optimizer};
    if (optimizer->kind != RF_MUON)
        return rf_pool_run(backend->pool, count, step_values, &s, err);

    s.strides = rf_calloc(count, sizeof *s.strides);
    rf_status st =
        s.strides ? step_muon(&s, count, backend, err) : rf_fail_nomem(err);
    free(s.strides);
    return st;
}
