/* The marginals come from forward and backward Poisson-binomial tables, which
 * add only positive numbers. The well-known subtractive recursion is shorter,
 * but has lost every digit by 128 items. */
#include "sampling/poisson.h"

#include <math.h>

#include "core/memory.h"

#define TOLERANCE 1e-10
#define MOST_STEPS 500 /* some 30 are usual */

/* Chances below this become zero. They cannot matter, and the product of two
 * that remain is never a slow subnormal. */
#define NEGLIGIBLE 1e-140

struct rf_poisson {
    size_t count, n;
    double *logit; /* (count) of each coin */
    double *after; /* (count + 1, n + 1): the chance of k up, from coin i on */
};

static double sigmoid(double logit)
{
    return 1 / (1 + exp(-logit));
}

static const double *after(const rf_poisson *d, size_t i)
{
    return d->after + i * (d->n + 1);
}

/* From the distribution of a count, that of the count with one more coin. */
static void add_coin(double *restrict out, const double *restrict in, size_t n,
                     double logit)
{
    double up = sigmoid(logit), down = sigmoid(-logit);
    out[0] = down * in[0] < NEGLIGIBLE ? 0 : down * in[0];
    for (size_t k = 1; k <= n; k++) {
        double chance = down * in[k] + up * in[k - 1];
        out[k] = chance < NEGLIGIBLE ? 0 : chance;
    }
}

static void no_coins(double *out, size_t n)
{
    for (size_t k = 0; k <= n; k++)
        out[k] = k == 0;
}

/* The chance that two independent counts add up to `total`. */
static double chance_of_sum(const double *a, const double *b, size_t total)
{
    double sum = 0;
    for (size_t k = 0; k <= total; k++)
        sum += a[k] * b[total - k];
    return sum;
}

/* Refills the table, and gives the logit of each marginal. `rows` is scratch
 * for two rows of the forward table. */
static void find_marginals(double *marginal, rf_poisson *d, double *rows)
{
    size_t width = d->n + 1;
    no_coins(d->after + d->count * width, d->n);
    for (size_t i = d->count; i-- > 0;)
        add_coin(d->after + i * width, after(d, i + 1), d->n, d->logit[i]);

    no_coins(rows, d->n);
    for (size_t i = 0; i < d->count; i++) {
        const double *before = rows + i % 2 * width;
        double with = chance_of_sum(before, after(d, i + 1), d->n - 1);
        double without = chance_of_sum(before, after(d, i + 1), d->n);
        marginal[i] = d->logit[i] + log(with / without);
        add_coin(rows + (i + 1) % 2 * width, before, d->n, d->logit[i]);
    }
}

static rf_status fit(rf_poisson *d, const double *pi, double *scratch,
                     rf_error *err)
{
    /* Marginals sum to n exactly, so they can come no closer than this. */
    double excess = -(double)d->n;
    for (size_t i = 0; i < d->count; i++) {
        excess += pi[i];
        d->logit[i] = log(pi[i] / (1 - pi[i]));
    }
    double *marginal = scratch;
    for (int step = 0; step < MOST_STEPS; step++) {
        find_marginals(marginal, d, scratch + d->count);
        bool close = true;
        for (size_t i = 0; i < d->count; i++)
            close &=
                fabs(sigmoid(marginal[i]) - pi[i]) <= TOLERANCE + fabs(excess);
        if (close)
            return RF_OK;
        /* Half steps: whole ones overshoot for ever on steep spectra. */
        for (size_t i = 0; i < d->count; i++)
            d->logit[i] += (log(pi[i] / (1 - pi[i])) - marginal[i]) / 2;
    }
    return rf_fail(err, RF_ENUMERIC,
                   "conditional Poisson sampling of %zu from %zu terms did not "
                   "converge; try --sampler systematic",
                   d->n, d->count);
}

rf_status rf_poisson_create(rf_poisson **out, const double *pi, size_t count,
                            size_t n, rf_error *err)
{
    rf_poisson *d = rf_malloc(1, sizeof *d);
    if (!d)
        return rf_fail_nomem(err);
    *d = (rf_poisson){
        .count = count,
        .n = n,
        .logit = rf_malloc(count, sizeof *d->logit),
        .after = rf_malloc(rf_mul(count + 1, n + 1), sizeof *d->after),
    };
    double *scratch = rf_malloc(count + 2 * (n + 1), sizeof *scratch);
    rf_status st = d->logit && d->after && scratch ? fit(d, pi, scratch, err)
                                                   : rf_fail_nomem(err);
    free(scratch);
    if (st != RF_OK) {
        rf_poisson_destroy(d);
        return st;
    }
    *out = d;
    return RF_OK;
}

void rf_poisson_destroy(rf_poisson *design)
{
    if (!design)
        return;
    free(design->logit);
    free(design->after);
    free(design);
}

double rf_poisson_chance(const rf_poisson *design, size_t i, size_t left)
{
    if (left == 0)
        return 0;
    const double *rest = after(design, i + 1);
    double take = sigmoid(design->logit[i]) * rest[left - 1];
    double pass = sigmoid(-design->logit[i]) * rest[left];
    return pass > 0 ? take / (take + pass) : 1;
}

void rf_poisson_draw(bool *held, const rf_poisson *design, rf_random *random)
{
    size_t left = design->n;
    for (size_t i = 0; i < design->count; i++) {
        held[i] =
            rf_random_uniform(random) < rf_poisson_chance(design, i, left);
        left -= held[i];
    }
}
