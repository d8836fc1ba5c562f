#include "aggregation/muon.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "spectral/whiten.h"

typedef struct {
    const rf_change *changes;
    const rf_server_optimizer *optimizer;
    rf_stride *strides; /* by change */
} stepping;

/* Puts the tensor back as it was, and Nesterov's direction where it was kept.
 */
static void take_direction(const rf_change *c, float beta)
{
    float *w = c->tensor->data, *m = c->moments[0].data, *before = c->before;
    for (size_t i = 0, n = rf_tensor_values(c->tensor, 0); i < n; i++) {
        float change = w[i] - before[i];
        w[i] = before[i];
        m[i] = beta * m[i] + change;
        before[i] = change + beta * m[i];
    }
}

/* ---- Steps as long as the clients' changes ------------------------------- */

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

/* After a leap there is no stride, and the fold's result stands. */
static rf_status aim(void *context, size_t job, size_t worker, rf_error *err)
{
    const stepping *s = context;
    const rf_change *c = &s->changes[job];
    size_t count = rf_tensor_values(c->tensor, 0);
    verdict v = rf_whitens(c->tensor) ? judge(c) : (verdict){0};
    if (v.leaps) {
        memset(c->moments[0].data, 0, count * sizeof(float));
        *caution_of(c) = fminf(*caution_of(c) + 1, MOST_CAUTION);
        return RF_OK;
    }
    if (v.agrees)
        *caution_of(c) = fmaxf(*caution_of(c) - RECOVERY, 0);
    take_direction(c, (float)s->optimizer->momentum);
    s->strides[job] =
        (rf_stride){c->tensor, c->before, rate_of(c, s->optimizer)};
    return RF_OK;
}

/* ---- Steps in proportion to the matrices --------------------------------- */

/* The rate of a matrix that is not factorised, over that of one that is. Its
 * norm is free, and no cut takes the noise out of it. */
#define DENSE_RATE (1.0 / 3)

/* A factorised layer's step is never whitened by less. */
#define LEAST_WHITENING 0.05

/* Of its first norm, the least that a factorised layer keeps. Decay would
 * otherwise take a deep network to zero, where it has no gradient. */
#define LEAST_NORM 0.15

/* Of its radius, the least norm by which a layer's step is measured. */
#define LEAST_SIZE 0.25

/* A direction under this share of the radius is the fold's rounding, of a layer
 * that no client has changed. */
#define LEAST_DIRECTION 1e-5

/* Its second moment is one number, the norm that the tensor started with. */
static float *first_norm_of(const rf_change *c)
{
    return c->moments[1].data;
}

static double norm_of(const float *values, const rf_tensor *like)
{
    return sqrt(rf_sum_squares(values, rf_tensor_values(like, 0)));
}

/* The first norm, or if that is less, the one that PyTorch's initialiser would
 * have given: a matrix that starts at zero must still move. */
static double radius_of(const rf_change *c)
{
    return fmax(*first_norm_of(c), sqrt((double)rf_tensor_rows(c->tensor) / 3));
}

/* The norm of the whitened part of a matrix's step. */
static double whitened_length(const rf_change *c, const rf_server_optimizer *o)
{
    double size = c->tensor->role == RF_ROLE_FACTOR
                      ? fmax(o->whitening, LEAST_WHITENING) *
                            fmax(c->norm, LEAST_SIZE * radius_of(c))
                      : o->whitening * DENSE_RATE * radius_of(c);
    return o->rate * o->pace * size;
}

/* Takes the plain part of the step, and leaves the rest as a stride. */
static rf_status aim_scaled(void *context, size_t job, size_t worker,
                            rf_error *err)
{
    const stepping *s = context;
    const rf_server_optimizer *o = s->optimizer;
    const rf_change *c = &s->changes[job];
    const rf_tensor *t = c->tensor;
    if (*first_norm_of(c) == RF_NORM_UNKNOWN)
        *first_norm_of(c) = (float)c->norm;
    take_direction(c, (float)o->momentum);

    float *w = t->data, plain = rf_whitens(t) ? (float)(1 - o->whitening) : 1;
    for (size_t i = 0, n = rf_tensor_values(t, 0); i < n; i++)
        w[i] += plain * c->before[i];

    double length = rf_whitens(t) ? whitened_length(c, o) : 0,
           norm = length > 0 ? norm_of(c->before, t) : 0;
    if (norm > LEAST_DIRECTION * radius_of(c))
        s->strides[job] = (rf_stride){t, c->before, length / norm};
    return RF_OK;
}

/* Steps in proportion to a norm would make it grow without end. */
static rf_status limit_norm(void *context, size_t job, size_t worker,
                            rf_error *err)
{
    const rf_change *c = &((const stepping *)context)->changes[job];
    const rf_tensor *t = c->tensor;
    if (t->role != RF_ROLE_FACTOR || !rf_whitens(t))
        return RF_OK;
    double norm = norm_of(t->data, t),
           wanted =
               fmin(fmax(norm, LEAST_NORM * *first_norm_of(c)), radius_of(c));
    float *w = t->data;
    size_t count = norm > 0 && norm != wanted ? rf_tensor_values(t, 0) : 0;
    for (size_t i = 0; i < count; i++)
        w[i] = (float)(w[i] * (wanted / norm));
    return RF_OK;
}

/* ---- Both ---------------------------------------------------------------- */

static rf_status step(stepping *s, size_t count, const rf_backend *backend,
                      rf_error *err)
{
    bool scaled = s->optimizer->kind == RF_SCALED_MUON;
    RF_TRY(
        rf_pool_run(backend->pool, count, scaled ? aim_scaled : aim, s, err));
    size_t aimed = 0;
    for (size_t i = 0; i < count; i++)
        if (s->strides[i].tensor)
            s->strides[aimed++] = s->strides[i];
    RF_TRY(rf_add_whitened(s->strides, aimed, backend, err));
    return scaled ? rf_pool_run(backend->pool, count, limit_norm, s, err)
                  : RF_OK;
}

rf_status rf_muon_step(const rf_change *changes, size_t count,
                       const rf_server_optimizer *optimizer,
                       const rf_backend *backend, rf_error *err)
{
    stepping s = {changes, optimizer, rf_calloc(count, sizeof *s.strides)};
    rf_status st =
        s.strides ? step(&s, count, backend, err) : rf_fail_nomem(err);
    free(s.strides);
    return st;
}
