#include "tests/support/saboteur.h"

#include <string.h>

#include "backends/host_buffer.h"

float flipped(float value, unsigned bit)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits ^= 1U << bit;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

static void flip_double(double *value, unsigned bit)
{
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    bits ^= (uint64_t)1 << (32 + bit);
    memcpy(value, &bits, sizeof bits);
}

static bool strikes(plot *p, unsigned where)
{
    return p->where == where && --p->nth <= 0 && p->times-- > 0;
}

static void spoil(plot *p, unsigned where, const rf_buffer *buffer)
{
    if (buffer && strikes(p, where))
        buffer->values[p->at] = flipped(buffer->values[p->at], p->bit);
}

static rf_status multiply(const rf_backend *self, rf_product *jobs,
                          size_t count, rf_error *why)
{
    saboteur *s = self->state;
    RF_TRY(s->honest.multiply(self, jobs, count, why));
    for (size_t i = 0; i < count; i++)
        spoil(&s->plot, IN_PRODUCT, jobs[i].c);
    return RF_OK;
}

/* A reduction is spoilt by having it made of a layer that is not the real one.
 */
static rf_status gram_svd(const rf_backend *self, rf_gram_svd *jobs,
                          size_t count, rf_error *why)
{
    saboteur *s = self->state;
    plot *p = &s->plot;
    for (rf_gram_svd *job = jobs; job < jobs + count; job++) {
        float kept = job->a->values[p->at];
        spoil(p, IN_REDUCTION, job->a);
        rf_status st = s->honest.gram_svd(self, job, 1, why);
        job->a->values[p->at] = kept;
        RF_TRY(st);
        if (strikes(p, IN_VALUES))
            flip_double(&job->values[p->at], p->bit);
        spoil(p, IN_VECTORS, job->vectors);
    }
    return RF_OK;
}

static rf_status gram_vectors(const rf_backend *self, rf_gram_svd *jobs,
                              size_t count, rf_error *why)
{
    saboteur *s = self->state;
    RF_TRY(s->honest.gram_vectors(self, jobs, count, why));
    for (size_t i = 0; i < count; i++)
        spoil(&s->plot, IN_VECTORS, jobs[i].vectors);
    return RF_OK;
}

saboteur *saboteur_create(saboteur_kind kind, rf_fault_check scheme)
{
    saboteur *s = rf_calloc(1, sizeof *s);
    CHECK(s);
    s->backend = s->honest =
        kind == ON_CPU ? rf_backend_openblas(NULL) : rf_backend_reference(NULL);
    s->sentry.policy = (rf_fault_policy){scheme, RF_COMPUTE_RATIO};
    s->backend.state = s;
    s->backend.sentry = &s->sentry;
    s->backend.reentrant = kind != AS_A_GPU;
    s->backend.multiply = multiply;
    s->backend.gram_svd = gram_svd;
    s->backend.gram_vectors = s->honest.gram_vectors ? gram_vectors : NULL;
    return s;
}

void saboteur_destroy(saboteur *s)
{
    rf_sentry_rest(&s->sentry);
    free(s);
}
