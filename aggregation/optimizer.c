#include "aggregation/optimizer.h"

#include <math.h>

#include "aggregation/muon.h"

static bool is_muon(const rf_server_optimizer *optimizer)
{
    return optimizer->kind == RF_MUON || optimizer->kind == RF_SCALED_MUON;
}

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
    return is_muon(optimizer) && which == 1 ? (rf_shape){1, {1}} : t->shape;
}

float rf_moment_start(const rf_server_optimizer *optimizer, size_t which)
{
    if (which == 0 || optimizer->kind == RF_MUON)
        return 0;
    return optimizer->kind == RF_SCALED_MUON
               ? RF_NORM_UNKNOWN
               : (float)(optimizer->tau * optimizer->tau);
}

typedef struct {
    const rf_change *changes;
    const rf_server_optimizer *optimizer;
} stepping;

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

rf_status rf_server_step(const rf_change *changes, size_t count,
                         const rf_server_optimizer *optimizer,
                         const rf_backend *backend, rf_error *err)
{
    if (is_muon(optimizer))
        return rf_muon_step(changes, count, optimizer, backend, err);
    return rf_pool_run(backend->pool, count, step_values,
                       &(stepping){changes, optimizer}, err);
}
