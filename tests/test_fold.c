/* Each aggregation rule, on both back ends, beside its formula. */
#include <float.h>
#include <math.h>

#include "tests/support/federation.h"

/* The parts of their changes that clients are folded by; NULL for all. */
static const double *scales;

/* w += scale * the tensor, multiplied out if it is held as terms. */
static void add_tensor(double *w, const rf_tensor *t, double scale)
{
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t), n = t->terms;
    const float *u = rf_tensor_u(t), *v = rf_tensor_v(t);
    for (size_t i = 0; n == 0 && i < rows * cols; i++)
        w[i] += scale * ((const float *)t->data)[i];
    for (size_t i = 0; i < n; i++)
        for (size_t r = 0; r < rows; r++)
            for (size_t c = 0; c < cols; c++)
                w[r * cols + c] +=
                    scale * t->omega[i] * u[r * n + i] * v[i * cols + c];
}

/* w += scale * (mean column) (mean row) of one term, among its holders. */
static void add_mean_term(double *w, rf_model *const *shards,
                          const double *shares, size_t clients, size_t layer,
                          size_t term, double scale)
{
    size_t rows = rf_tensor_rows(&shards[0]->tensors[layer]);
    size_t cols = rf_tensor_cols(&shards[0]->tensors[layer]);
    double *u = rf_calloc(rows + cols, sizeof *u), total = 0;
    CHECK(u);
    double *v = u + rows;
    for (size_t c = 0; c < clients; c++) {
        const rf_tensor *t = &shards[c]->tensors[layer];
        for (size_t i = 0; i < t->terms; i++) {
            if ((size_t)t->index[i] != term)
                continue;
            total += shares[c];
            for (size_t r = 0; r < rows; r++)
                u[r] += shares[c] * rf_tensor_u(t)[r * t->terms + i];
            for (size_t j = 0; j < cols; j++)
                v[j] += shares[c] * rf_tensor_v(t)[i * cols + j];
        }
    }
    for (size_t r = 0; total > 0 && r < rows; r++)
        for (size_t j = 0; j < cols; j++)
            w[r * cols + j] += scale / (total * total) * u[r] * v[j];
    free(u);
}

/* w += share * the product of the mean factors of the class of `client`, whose
 * clipped members have made only a part of their change to each factor. */
static void add_class_mean(double *w, const federation *f, const double *shares,
                           size_t layer, size_t client)
{
    const rf_tensor *t = &f->sent[client]->tensors[layer];
    size_t rows = rf_tensor_rows(t), cols = rf_tensor_cols(t), n = t->terms;
    double *u = rf_calloc(n * (rows + cols), sizeof *u), total = 0;
    CHECK(u);
    const double *v = u + rows * n;
    const float *sent = t->data;
    for (size_t c = 0; c < f->count; c++) {
        if (f->plan->keeps[c] != f->plan->keeps[client])
            continue;
        const float *trained = f->trained[c]->tensors[layer].data;
        double part = scales ? scales[c] : 1;
        total += shares[c];
        for (size_t i = 0; i < n * (rows + cols); i++)
            u[i] += shares[c] * (part * trained[i] + (1 - part) * sent[i]);
    }
    for (size_t i = 0; shares[client] > 0 && i < n; i++)
        for (size_t r = 0; r < rows; r++)
            for (size_t j = 0; j < cols; j++)
                w[r * cols + j] += shares[client] / (total * total) *
                                   u[r * n + i] * v[i * cols + j];
    free(u);
}

static void apply_formula(rf_tensor *t, const federation *f, size_t layer,
                          rf_rule rule, const double *shares)
{
    double *w = rf_calloc(rf_tensor_values(t, 0), sizeof *w);
    CHECK(w);
    if (rule == RF_FACTORS && f->sent[0]->tensors[layer].terms) {
        add_tensor(w, t, 1);
        for (size_t i = 0; i < rf_tensor_side(t); i++) {
            add_mean_term(w, f->trained, shares, f->count, layer, i, 1);
            add_mean_term(w, f->sent, shares, f->count, layer, i, -1);
        }
    } else {
        bool adds = rule == RF_DELTA || rule == RF_CLASS_MEANS;
        add_tensor(w, t, adds);
        for (size_t c = 0; c < f->count; c++) {
            const rf_tensor *sent = &f->sent[c]->tensors[layer];
            if (rule == RF_CLASS_MEANS && sent->terms) {
                add_class_mean(w, f, shares, layer, c);
                add_tensor(w, sent, -shares[c]);
                continue;
            }
            double scale = scales ? scales[c] : 1;
            add_tensor(w, &f->trained[c]->tensors[layer], shares[c] * scale);
            add_tensor(w, sent, shares[c] * (!adds - scale));
        }
    }
    rf_dtype_decode(t->data, w, RF_F64, rf_tensor_values(t, 0));
    free(w);
}

static void take_largest(rf_tensor *t, const federation *f, size_t layer)
{
    int64_t *most = t->data;
    for (size_t i = 0; i < rf_tensor_values(t, 0); i++) {
        bool first = true;
        for (size_t c = 0; c < f->count; c++) {
            const int64_t *offered = f->trained[c]->tensors[layer].data;
            if (f->examples[c] == 0 || (scales && scales[c] < 1))
                continue;
            most[i] = first || offered[i] > most[i] ? offered[i] : most[i];
            first = false;
        }
    }
}

static rf_model *expected_model(const federation *f, rf_rule rule,
                                const double *shares)
{
    rf_model *model = empty_model();
    for (size_t l = 0; l < f->model->count; l++) {
        CHECK_OK(rf_model_add_copy(model, &f->model->tensors[l], &err));
        rf_tensor *t = &model->tensors[l];
        if (t->dtype == RF_I64)
            take_largest(t, f, l);
        else if (t->role != RF_ROLE_FROZEN)
            apply_formula(t, f, l, rule, shares);
    }
    return model;
}

/* An element sums up to a thousand terms in float32. Their roundings add like a
 * random walk, and are of partial sums the size of the largest element. */
static void check_model(const rf_model *actual, const rf_model *expected)
{
    for (size_t l = 0; l < expected->count; l++) {
        const rf_tensor *a = &actual->tensors[l], *e = &expected->tensors[l];
        if (e->dtype == RF_I64 || e->role == RF_ROLE_FROZEN)
            assert_memory_equal(a->data, e->data, rf_tensor_bytes(e, 0));
        else
            CHECK_CLOSE(a->data, e->data, rf_tensor_values(e, 0),
                        sqrt(1000) * FLT_EPSILON);
    }
}

/* Checks the host's side, and then the back end's. */
static void check_rule(federation *f, rf_rule rule, double capacity_weight)
{
    double shares[FEDERATION_CLIENTS];
    CHECK(rf_aggregate_shares(shares, f->plan, f->examples, capacity_weight));
    rf_model *expected = expected_model(f, rule, shares);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        aggregator *g = aggregator_create(f, kind, 2);
        g->a.scales = scales;
        CHECK_OK(rf_aggregate_fold(&g->a, rule, shares, &err));
        check_model(g->a.model, expected);
        for (size_t l = 0; l < expected->count; l++)
            if (g->weights[l].buffer)
                CHECK_OK(g->backend.pull(
                    &g->backend, g->weights[l].buffer,
                    rf_tensor_values(&expected->tensors[l], 0), &err));
        check_model(g->a.model, expected);
        aggregator_destroy(g);
    }
    rf_model_destroy(expected);
}

static void check_every_rule(federation *f, double capacity_weight)
{
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++)
        check_rule(f, rule, capacity_weight);
}

static void test_each_rule_follows_its_formula(void **state)
{
    static const struct {
        const char *fleet;
        size_t clients;
        double capacity_weight;
    } cases[] = {
        {"0.1", 1, 0},
        {"0.1,0.4,0.999", 7, 0},
        {"0.1,0.4", 6, 1.5},
        {"1", 3, 0},
        {"0.2,0.9", FEDERATION_CLIENTS, 0}, /* three stacks of the tall layer */
    };
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        federation f = federation_create(model_of_every_role(), cases[i].fleet,
                                         cases[i].clients);
        check_every_rule(&f, cases[i].capacity_weight);
        federation_destroy(&f);
    }
}

static void
test_a_draw_or_the_sent_terms_may_exceed_the_usual_stack(void **state)
{
    rf_model *model = empty_model();
    add_whole_tensor(model, "large", RF_ROLE_FACTOR, RF_F32, SHAPE(325, 326));
    federation f = federation_create(model, "0.99:2,0.01:1", 3);
    check_every_rule(&f, 0);
    federation_destroy(&f);
}

static void
test_a_clipped_update_is_the_sent_shard_and_a_part_of_its_change(void **state)
{
    static const double parts[] = {1, 0.25, 1e-4, 1, 0.5, 0};
    federation f =
        federation_create(model_of_every_role(), "0.1,0.4,1", RF_COUNT(parts));
    scales = parts;
    check_rule(&f, RF_FEDHM, 0);
    check_rule(&f, RF_DELTA, 0);
    scales = NULL;
    federation_destroy(&f);

    /* Under RF_FACTORS it is each factor that changes by that part. */
    f = federation_create(model_of_every_role(), "0.1,0.4", RF_COUNT(parts));
    double shares[RF_COUNT(parts)];
    CHECK(rf_aggregate_shares(shares, f.plan, f.examples, 0));
    aggregator *g = aggregator_create(&f, OPENBLAS, 2);
    g->a.scales = parts;
    CHECK_OK(rf_aggregate_fold(&g->a, RF_FACTORS, shares, &err));
    for (size_t c = 0; c < f.count; c++)
        for (size_t layer = TALL; layer <= STATISTIC; layer++) {
            const rf_tensor *t = &f.trained[c]->tensors[layer];
            const float *sent = f.sent[c]->tensors[layer].data;
            for (size_t i = 0; i < rf_tensor_values(t, t->terms); i++)
                rf_tensor_u(t)[i] =
                    (float)(sent[i] + parts[c] * (rf_tensor_u(t)[i] - sent[i]));
        }
    rf_model *expected = expected_model(&f, RF_FACTORS, shares);
    scales = parts;
    take_largest(&expected->tensors[COUNTER], &f, COUNTER);
    scales = NULL;
    check_model(g->a.model, expected);
    rf_model_destroy(expected);
    aggregator_destroy(g);
    federation_destroy(&f);
}

/* Every pattern of four, so that some terms lose all of their holders. */
static void test_dropouts_are_left_out_and_never_read(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.1,0.4", 4);
    for (size_t answered = 1; answered < 16; answered++) {
        for (size_t c = 0; c < f.count; c++)
            f.examples[c] = (double)((answered >> c & 1) * (c + 1));
        check_every_rule(&f, 0);
    }
    federation_destroy(&f);
}

static void test_whole_and_sharded_clients_mix_whoever_answers(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2,1,0.5", 3);
    for (size_t answered = 1; answered < 8; answered++) {
        for (size_t c = 0; c < f.count; c++)
            f.examples[c] = (double)((answered >> c & 1) * (c + 1));
        check_rule(&f, RF_FEDHM, 1);
        check_rule(&f, RF_DELTA, 1);
    }
    federation_destroy(&f);
}

static void test_factors_refuses_the_mix_before_changing_anything(void **state)
{
    CHECK_OK(rf_rule_check(RF_FACTORS, 100, 999, &err));
    CHECK_OK(rf_rule_check(RF_FACTORS, RF_KEEP_ALL, RF_KEEP_ALL, &err));
    federation f = federation_create(model_of_every_role(), "0.2,1", 2);
    aggregator *g = aggregator_create(&f, OPENBLAS, 1);
    CHECK_FAILS(
        rf_aggregate_fold(&g->a, RF_FACTORS, (double[]){0.5, 0.5}, &err),
        RF_EINVAL, "cannot mix");
    CHECK(same_tensor_bytes(g->a.model, f.model));
    aggregator_destroy(g);
    federation_destroy(&f);
}

static void test_a_round_without_answers_changes_nothing(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2,1", 2);
    aggregator *g = aggregator_create(&f, OPENBLAS, 1);
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++)
        CHECK_OK(rf_aggregate_fold(&g->a, rule, (double[]){0, 0}, &err));
    CHECK(same_tensor_bytes(g->a.model, f.model));
    aggregator_destroy(g);
    federation_destroy(&f);
}

/* As one rank of several would, here from shards in memory. */
static void test_only_the_listed_layers_are_folded(void **state)
{
    const double shares[FEDERATION_CLIENTS] = {0.25, 0.75};
    federation f = federation_create(model_of_every_role(), "0.4", 2);
    rf_model *expected = expected_model(&f, RF_FEDHM, shares);
    aggregator *g = aggregator_create(&f, OPENBLAS, 2);
    g->updates = rf_updates_in_memory(f.trained);

    g->a.layer_count = 0;
    CHECK_OK(rf_aggregate_fold(&g->a, RF_FEDHM, shares, &err));
    g->a.layers = (size_t[]){WIDE, BIAS};
    g->a.layer_count = 2;
    CHECK_OK(rf_aggregate_fold(&g->a, RF_FEDHM, shares, &err));
    for (size_t l = TALL; l <= STATISTIC; l++) {
        const rf_tensor *t =
            &(l == WIDE || l == BIAS ? expected : f.model)->tensors[l];
        CHECK_CLOSE(g->a.model->tensors[l].data, t->data,
                    rf_tensor_values(t, 0), 8 * FLT_EPSILON);
    }
    aggregator_destroy(g);
    rf_model_destroy(expected);
    federation_destroy(&f);
}

static void test_bytes_do_not_depend_on_the_threads(void **state)
{
    federation f =
        federation_create(model_of_every_role(), "0.2,0.9", FEDERATION_CLIENTS);
    double shares[FEDERATION_CLIENTS];
    CHECK(rf_aggregate_shares(shares, f.plan, f.examples, 0));
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++)
        for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
            aggregator *alone = aggregator_create(&f, kind, 1);
            CHECK_OK(rf_aggregate_fold(&alone->a, rule, shares, &err));
            for (size_t threads = 2; threads <= 8; threads *= 4) {
                aggregator *g = aggregator_create(&f, kind, threads);
                CHECK_OK(rf_aggregate_fold(&g->a, rule, shares, &err));
                CHECK(same_tensor_bytes(g->a.model, alone->a.model));
                aggregator_destroy(g);
            }
            aggregator_destroy(alone);
        }
    federation_destroy(&f);
}

static void test_an_update_that_cannot_be_read_fails_the_fold(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.4", 2);
    f.examples[1] = 0;
    aggregator *g = aggregator_create(&f, OPENBLAS, 2);
    g->a.layer_count = 1;
    for (size_t l = TALL; l < FROZEN; l++) {
        g->layers[0] = l;
        CHECK_FAILS(
            rf_aggregate_fold(&g->a, RF_DELTA, (double[]){0.5, 0.5}, &err),
            RF_EIO, f.model->tensors[l].name);
    }
    aggregator_destroy(g);
    federation_destroy(&f);
}

static void test_folding_survives_any_failed_allocation(void **state)
{
    const double shares[] = {0.25, 0.75};
    federation f = federation_create(model_of_every_role(), "0.1,0.4", 2);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        aggregator *g = aggregator_create(&f, kind, 2);
        for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++)
            for (long nth = 1;
                 STARVES(nth, rf_aggregate_fold(&g->a, rule, shares, &err));
                 nth++)
                continue;
        aggregator_destroy(g);
    }
    federation_destroy(&f);
}

/* ---- Class means --------------------------------------------------------- */

static void test_a_class_goes_in_as_the_mean_of_its_factors(void **state)
{
    static const char *const fleets[] = {"0.3", "0.1,0.4,0.999", "0.1,0.4,1",
                                         "1"};
    for (size_t i = 0; i < RF_COUNT(fleets); i++) {
        federation f = federation_of_top_n(model_of_every_role(), fleets[i], 9);
        check_rule(&f, RF_CLASS_MEANS, 0);
        check_rule(&f, RF_CLASS_MEANS, 1.5);
        federation_destroy(&f);
    }
}

static void test_class_means_may_fill_several_stacks(void **state)
{
    rf_model *model = empty_model();
    add_whole_tensor(model, "large", RF_ROLE_FACTOR, RF_F32, SHAPE(325, 326));
    federation f = federation_of_top_n(model, "0.99,0.5,0.01", 6);
    check_rule(&f, RF_CLASS_MEANS, 0);
    federation_destroy(&f);
}

/* So a class loses its first member, or all, or all that are not clipped. */
static void test_class_means_take_clipped_members_whoever_answers(void **state)
{
    static const double parts[] = {1, 0.25, 0, 1e-4, 0.5, 1};
    federation f = federation_of_top_n(model_of_every_role(), "0.1,0.4,1",
                                       RF_COUNT(parts));
    scales = parts;
    for (size_t answered = 1; answered < 1U << f.count; answered++) {
        for (size_t c = 0; c < f.count; c++)
            f.examples[c] = (double)((answered >> c & 1) * (c + 1));
        check_rule(&f, RF_CLASS_MEANS, 0);
    }
    scales = NULL;
    federation_destroy(&f);
}

/* Each client keeps all of what it was sent, and 1 - rate of the rest. */
static void test_the_tail_fades_by_the_share_that_lacks_it(void **state)
{
    const rf_fade fade = {0.7, .keeps_tail = true};
    federation f = federation_of_top_n(model_of_every_role(), "0.1,0.4,1", 6);
    double shares[FEDERATION_CLIENTS];
    CHECK(rf_aggregate_shares(shares, f.plan, f.examples, 0));
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        aggregator *g = aggregator_create(&f, kind, 2);
        CHECK_OK(rf_aggregate_truncate(&g->a, shares, fade, &err));
        for (size_t l = TALL; l <= BIAS; l++) {
            const rf_tensor *t = &f.model->tensors[l];
            size_t count = rf_tensor_values(t, 0);
            double *w = rf_calloc(count, sizeof *w);
            float *expected = rf_malloc(count, sizeof *expected);
            CHECK(w && expected);
            add_tensor(w, t, 1 - fade.rate);
            for (size_t c = 0; c < f.count; c++)
                add_tensor(w, &f.sent[c]->tensors[l], fade.rate * shares[c]);
            rf_dtype_decode(expected, w, RF_F64, count);
            CHECK_CLOSE(g->a.model->tensors[l].data, expected, count,
                        sqrt(1000) * FLT_EPSILON);
            free(expected);
            free(w);
        }
        aggregator_destroy(g);
    }
    federation_destroy(&f);
}

static void test_class_means_survive_any_failed_allocation(void **state)
{
    const double shares[] = {0.1, 0.2, 0.3, 0.1, 0.1, 0.2};
    const rf_fade fade = {1, .keeps_tail = true};
    federation f = federation_of_top_n(model_of_every_role(), "0.1,0.4,1", 6);
    for (backend_kind kind = 0; kind < BACKEND_KINDS; kind++) {
        aggregator *g = aggregator_create(&f, kind, 2);
        for (long nth = 1; STARVES(
                 nth, rf_aggregate_fold(&g->a, RF_CLASS_MEANS, shares, &err));
             nth++)
            continue;
        for (long nth = 1;
             STARVES(nth, rf_aggregate_truncate(&g->a, shares, fade, &err));
             nth++)
            continue;
        aggregator_destroy(g);
    }
    federation_destroy(&f);
}

static void test_a_member_that_cannot_be_read_fails_its_class(void **state)
{
    federation f = federation_of_top_n(model_of_every_role(), "0.4", 2);
    f.examples[1] = 0;
    aggregator *g = aggregator_create(&f, OPENBLAS, 2);
    g->a.layers = (size_t[]){TALL};
    g->a.layer_count = 1;
    CHECK_FAILS(
        rf_aggregate_fold(&g->a, RF_CLASS_MEANS, (double[]){0.5, 0.5}, &err),
        RF_EIO, "tall");
    aggregator_destroy(g);
    federation_destroy(&f);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_rule_follows_its_formula),
        cmocka_unit_test(
            test_a_clipped_update_is_the_sent_shard_and_a_part_of_its_change),
        cmocka_unit_test(
            test_a_draw_or_the_sent_terms_may_exceed_the_usual_stack),
        cmocka_unit_test(test_dropouts_are_left_out_and_never_read),
        cmocka_unit_test(test_whole_and_sharded_clients_mix_whoever_answers),
        cmocka_unit_test(test_factors_refuses_the_mix_before_changing_anything),
        cmocka_unit_test(test_a_round_without_answers_changes_nothing),
        cmocka_unit_test(test_only_the_listed_layers_are_folded),
        cmocka_unit_test(test_bytes_do_not_depend_on_the_threads),
        cmocka_unit_test(test_an_update_that_cannot_be_read_fails_the_fold),
        cmocka_unit_test(test_folding_survives_any_failed_allocation),
        cmocka_unit_test(test_a_class_goes_in_as_the_mean_of_its_factors),
        cmocka_unit_test(test_class_means_may_fill_several_stacks),
        cmocka_unit_test(test_class_means_take_clipped_members_whoever_answers),
        cmocka_unit_test(test_the_tail_fades_by_the_share_that_lacks_it),
        cmocka_unit_test(test_class_means_survive_any_failed_allocation),
        cmocka_unit_test(test_a_member_that_cannot_be_read_fails_its_class),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
