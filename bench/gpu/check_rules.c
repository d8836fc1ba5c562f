/* Checks of aggregation. */
#include "backends/sentry.h"
#include "bench/gpu/check.h"
#include "core/memory.h"
#include "core/random.h"

/* The last but one is deeper than one stack, so its products accumulate. */
static const layers awkward[] = {
    {1, 7, 1},
    {9, 1, 1},
    {17, 40, 2},
    {40, 17, 1},
    {6, 5, 1, ZERO},
    {12, 30, 1, RANK_ONE},
    {9, 11, 1, VAST},
    {11, 9, 1, TINY},
    {70, 75, 1},
    {24, 31, 1, GRADED},
    {0},
};

/* Stands in for training: each value moves by up to a half of itself. */
static void train(cohort *c)
{
    for (size_t client = 0; client < CLIENTS; client++)
        for (size_t i = 0; i < c->shards[client]->count; i++) {
            const rf_tensor *t = &c->shards[client]->tensors[i];
            rf_random random = rf_random_stream(1, "train", client, t->name);
            for (size_t j = 0; j < rf_tensor_values(t, t->terms); j++)
                ((float *)t->data)[j] *=
                    (float)(0.5 + rf_random_uniform(&random));
        }
}

/* One entry of the mean of the shards that are terms. */
typedef struct {
    double value;
    double size; /* the sum of the sizes of its terms */
    size_t terms;
} mean;

static mean mean_at(const cohort *c, size_t layer, size_t at)
{
    mean m = {0};
    for (size_t client = 0; client < CLIENTS; client++) {
        const rf_tensor *t = &c->shards[client]->tensors[layer];
        size_t cols = rf_tensor_cols(t);
        const float *u = rf_tensor_u(t) + at / cols * t->terms;
        for (size_t i = 0; i < t->terms; i++) {
            double term = c->shares[client] * t->omega[i] * u[i] *
                          rf_tensor_v(t)[i * cols + at % cols];
            m.value += term;
            m.size += fabs(term);
        }
        m.terms += t->terms;
    }
    return m;
}

/* Both sides multiply the same stacks. A term there is within a factor of 3 of
 * a trained one, and weighs at most CLIENTS times what it does in the mean. It
 * may come twice, as trained and as sent, and is added to the old entry. */
static rf_status compare_layer(const network *got, const network *wanted,
                               const cohort *c, size_t layer, rf_error *err)
{
    const rf_tensor *t = &got->model->tensors[layer];
    const float *a = t->data, *b = wanted->model->tensors[layer].data;
    for (size_t at = 0; at < rf_tensor_values(t, 0); at++) {
        mean m = mean_at(c, layer, at);
        double size = fabsf(b[at]) + 2 * 3 * CLIENTS * m.size;
        rf_status st = within((double)a[at] - b[at],
                              rounding(2 * m.terms) * size, "an entry", err);
        if (st != RF_OK)
            return rf_fail_in(err, st, "layer %s", t->name);
    }
    return RF_OK;
}

static rf_status compare_folds(network *got, network *wanted, cohort *c,
                               rf_rule rule, bool mixed, rf_error *err)
{
    rf_keep keeps[CLIENTS] = {100, 100, 300, 300, 500, 500, 900, 900, 900, 900};
    if (mixed)
        keeps[3] = RF_KEEP_ALL;
    RF_TRY(network_decompose(wanted, GRAM, RF_KEEP_ALL, err));
    RF_TRY(cohort_init(c, wanted, keeps,
                       rule == RF_CLASS_MEANS ? RF_TOP_N : RF_COLLECTIVE, err));
    train(c);
    RF_TRY(network_fold(got, c, rule, err));
    RF_TRY(network_fold(wanted, c, rule, err));
    for (size_t i = 0; i < got->count; i++)
        RF_TRY(compare_layer(got, wanted, c, i, err));
    return RF_OK;
}

static rf_status check_fleet(const subject *s, rf_rule rule, bool mixed,
                             rf_error *err)
{
    network got = {0}, wanted = {0};
    cohort c = {0};
    rf_status st = network_init(&got, &s->gpu, awkward, err);
    if (st == RF_OK)
        st = network_init(&wanted, &s->reference, awkward, err);
    if (st == RF_OK)
        st = compare_folds(&got, &wanted, &c, rule, mixed, err);
    cohort_clear(&c);
    network_clear(&got);
    network_clear(&wanted);
    return st;
}

/* With shards alone, and then with a client of whole layers among them. */
rf_status check_rule(const subject *s, int rule, rf_error *err)
{
    RF_TRY(check_fleet(s, (rf_rule)rule, false, err));
    return rule == RF_FACTORS ? RF_OK
                              : check_fleet(s, (rf_rule)rule, true, err);
}

rf_status check_false_alarms(const subject *s, int variant, rf_error *err)
{
    rf_sentry sentry = {{RF_CHECK_AUTO, RF_COMPUTE_RATIO}};
    subject watched = *s;
    watched.gpu.sentry = &sentry;
    RF_TRY(check_rule(&watched, RF_DELTA, err));
    for (route by = GRAM; by <= RANDOMIZED; by++)
        RF_TRY(check_svd(&watched, (int)by, err));
    rf_fault_counts counts = rf_sentry_collect(&sentry);
    return counts.checks && !counts.confirmed
               ? RF_OK
               : rf_fail(
                     err, RF_ENUMERIC,
                     "%zu of %zu checks confirmed a fault, the first in '%s'",
                     (size_t)counts.confirmed, (size_t)counts.checks,
                     counts.first);
}

rf_status probe_mean(const network *net, const cohort *c, rf_error *err)
{
    for (size_t layer = 0; layer < net->count; layer++) {
        const rf_tensor *t = &net->model->tensors[layer];
        rf_random random = rf_random_stream(1, "places", 0, t->name);
        size_t count = rf_tensor_values(t, 0);
        for (size_t i = 0; i < 100; i++) {
            size_t at = i ? rf_random_below(&random, count) : count - 1;
            mean m = mean_at(c, layer, at);
            rf_status st =
                within(((float *)t->data)[at] - m.value,
                       rounding(m.terms + 2) * m.size, "an entry", err);
            if (st != RF_OK)
                return rf_fail_in(err, st, "layer %s", t->name);
        }
    }
    return RF_OK;
}

static rf_status fold_and_probe(network *net, cohort *c, rf_error *err)
{
    const rf_keep keeps[CLIENTS] = {100, 100, 100, 100, 100,
                                    200, 200, 200, 500, 500};
    RF_TRY(network_decompose(net, GRAM, RF_KEEP_ALL, err));
    RF_TRY(cohort_init(c, net, keeps, RF_COLLECTIVE, err));
    train(c);
    RF_TRY(network_fold(net, c, RF_FEDHM, err));
    return probe_mean(net, c, err);
}

rf_status check_large_fold(const subject *s, int variant, rf_error *err)
{
    size_t k = s->shrink;
    const layers large[] = {
        {1031 / k, 4608 / k, 2}, {5000 / k, 768 / k, 1}, {0}};
    network net;
    cohort c = {0};
    rf_status st = network_init(&net, &s->gpu, large, err);
    if (st == RF_OK)
        st = fold_and_probe(&net, &c, err);
    cohort_clear(&c);
    network_clear(&net);
    return st;
}
