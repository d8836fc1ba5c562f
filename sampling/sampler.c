#include "sampling/sampler.h"

#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "sampling/poisson.h"

/* A probability this near to 0 or 1 is taken as settled. */
#define SETTLED 1e-9

const char *const rf_sampler_names[] = {"conditional-poisson", "systematic",
                                        NULL};

struct rf_sampler {
    size_t count;
    bool *always; /* (count) */

    /* The items left to chance, of which `wanted` are to be drawn. */
    size_t open, wanted;
    uint32_t *item;      /* (open) places among all the items */
    double *pi;          /* (open) */
    bool *drawn;         /* (open) scratch */
    uint32_t *order;     /* (open) scratch */
    rf_poisson *poisson; /* NULL for systematic sampling */
};

static rf_status set_aside(rf_sampler *s, const double *pi, size_t n,
                           rf_error *err)
{
    size_t certain = 0;
    double sum = 0;
    for (size_t i = 0; i < s->count; i++) {
        if (!(pi[i] >= 0 && pi[i] <= 1))
            return rf_fail(err, RF_EINVAL,
                           "probability %zu is %g, not from 0 to 1", i, pi[i]);
        sum += pi[i];
        s->always[i] = pi[i] >= 1 - SETTLED;
        certain += s->always[i];
        if (!s->always[i] && pi[i] > SETTLED) {
            s->item[s->open] = (uint32_t)i;
            s->pi[s->open++] = pi[i];
        }
    }
    if (!(fabs(sum - (double)n) <= 1e-6))
        return rf_fail(err, RF_EINVAL,
                       "the probabilities sum to %.9g, not to %zu", sum, n);
    s->wanted = n - certain;
    return RF_OK;
}

rf_status rf_sampler_create(rf_sampler **out, rf_sampler_kind kind,
                            const double *pi, size_t count, size_t n,
                            rf_error *err)
{
    rf_sampler *s = rf_calloc(1, sizeof *s);
    if (!s)
        return rf_fail_nomem(err);
    s->count = count;
    s->always = rf_malloc(count, sizeof *s->always);
    s->item = rf_malloc(count, sizeof *s->item);
    s->pi = rf_malloc(count, sizeof *s->pi);
    s->drawn = rf_malloc(count, sizeof *s->drawn);
    s->order = rf_malloc(count, sizeof *s->order);
    rf_status st = s->always && s->item && s->pi && s->drawn && s->order
                       ? set_aside(s, pi, n, err)
                       : rf_fail_nomem(err);
    if (st == RF_OK && kind == RF_CONDITIONAL_POISSON && s->wanted > 0 &&
        s->wanted < s->open)
        st = rf_poisson_create(&s->poisson, s->pi, s->open, s->wanted, err);
    if (st != RF_OK) {
        rf_sampler_destroy(s);
        return st;
    }
    *out = s;
    return RF_OK;
}

void rf_sampler_destroy(rf_sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->always);
    free(sampler->item);
    free(sampler->pi);
    free(sampler->drawn);
    free(sampler->order);
    rf_poisson_destroy(sampler->poisson);
    free(sampler);
}

/* Lays the probabilities end to end in random order, and takes the items under
 * a comb of teeth 1 apart. */
static void draw_systematic(rf_sampler *s, rf_random *random)
{
    rf_random_permutation(s->order, random, s->open);
    double to_tooth = rf_random_uniform(random);
    size_t left = s->wanted;
    for (size_t at = 0; at < s->open; at++) {
        size_t i = s->order[at];
        to_tooth -= s->pi[i];
        /* Rounding must not change the size. */
        s->drawn[i] = left > 0 && (to_tooth < 0 || left == s->open - at);
        to_tooth += s->drawn[i];
        left -= s->drawn[i];
    }
}

void rf_sampler_draw(bool *held, rf_sampler *sampler, rf_random *random)
{
    if (sampler->poisson)
        rf_poisson_draw(sampler->drawn, sampler->poisson, random);
    else
        draw_systematic(sampler, random);
    memcpy(held, sampler->always, sampler->count * sizeof *held);
    for (size_t i = 0; i < sampler->open; i++)
        held[sampler->item[i]] = sampler->drawn[i];
}
