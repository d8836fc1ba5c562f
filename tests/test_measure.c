/* Judging and weighing updates before they are folded. */
#include <float.h>
#include <math.h>

#include "tests/support/federation.h"

static void measure(double *faults, federation *f)
{
    aggregator *g = aggregator_create(f, OPENBLAS, 2);
    for (size_t c = 0; c < f->count; c++)
        faults[c] = NAN;
    CHECK_OK(rf_aggregate_measure(faults, &g->a, f->examples, &err));
    aggregator_destroy(g);
}

static float *last_value(const rf_model *model, size_t layer)
{
    const rf_tensor *t = &model->tensors[layer];
    return (float *)t->data + rf_tensor_values(t, t->terms) - 1;
}

/* The fault of one client, which has `value` in one layer for this once. All
 * the others must be sound. */
static double fault_with(federation *f, size_t client, size_t layer,
                         float value)
{
    float *place = last_value(f->trained[client], layer), before = *place;
    double faults[FEDERATION_CLIENTS];
    *place = value;
    measure(faults, f);
    *place = before;
    for (size_t c = 0; c < f->count; c++)
        CHECK(c == client || faults[c] == 0);
    return faults[client];
}

static void test_a_nan_or_infinity_faults_its_client_and_layer(void **state)
{
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    federation f = federation_create(model_of_every_role(), "0.2,1", 3);
    for (size_t c = 0; c < f.count; c++)
        for (size_t l = TALL; l <= STATISTIC; l++)
            for (size_t i = 0; i < RF_COUNT(poisons); i++)
                CHECK(fault_with(&f, c, l, poisons[i]) == (double)l + 1);
    federation_destroy(&f);
}

static void test_the_last_faulty_layer_is_the_one_reported(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2", 1);
    *last_value(f.trained[0], SQUARE) = NAN;
    CHECK(fault_with(&f, 0, TALL, NAN) == SQUARE + 1);
    CHECK(fault_with(&f, 0, BIAS, NAN) == BIAS + 1);
    federation_destroy(&f);
}

static void test_factors_that_would_overflow_are_a_fault(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2", 2);
    CHECK(fault_with(&f, 0, WIDE, 1e20F) == WIDE + 1);
    CHECK(fault_with(&f, 0, WIDE, 1e17F) == 0);
    CHECK(fault_with(&f, 0, BIAS, FLT_MAX) == 0);
    f.plan->layers[WIDE].draws[0].omega[1] = 1e5F;
    CHECK(fault_with(&f, 0, WIDE, 1e17F) == WIDE + 1);
    federation_destroy(&f);
}

/* Every client holds a term of its own, and puts all that it may into the same
 * element. Under `factors` those are added up, not averaged. */
static void test_updates_that_pass_cannot_overflow_together(void **state)
{
    enum { CLIENTS = 12 };
    rf_model *model = empty_model();
    add_whole_tensor(model, "w", RF_ROLE_FACTOR, RF_F32, SHAPE(1000, 1000));
    federation f = federation_create(model, "0.001", CLIENTS);
    for (size_t c = 0; c < CLIENTS; c++)
        f.plan->layers[0].draws[c].omega[0] = 1;

    double faults[CLIENTS] = {1}, shares[CLIENTS];
    for (int step = 0; faults[0] != 0; step++) {
        for (size_t c = 0; c < CLIENTS; c++) {
            const rf_tensor *t = &f.trained[c]->tensors[0];
            *rf_tensor_u(t) = *rf_tensor_v(t) = (float)(2e19 * pow(0.9, step));
        }
        measure(faults, &f);
    }
    CHECK(rf_aggregate_shares(shares, f.plan, f.examples, 0));
    for (rf_rule rule = RF_FEDHM; rule <= RF_DELTA; rule++) {
        aggregator *g = aggregator_create(&f, OPENBLAS, 1);
        CHECK_OK(rf_aggregate_fold(&g->a, rule, shares, &err));
        CHECK_OK(rf_model_check_finite(g->a.model, &err));
        aggregator_destroy(g);
    }
    federation_destroy(&f);
}

static void test_a_mask_keeps_the_infinities_that_the_model_has(void **state)
{
    rf_model *model = model_of_every_role();
    *last_value(model, STATISTIC) = -INFINITY;
    federation f = federation_create(model, "0.2", 2);
    CHECK(fault_with(&f, 0, STATISTIC, -INFINITY) == 0);
    CHECK(fault_with(&f, 0, STATISTIC, INFINITY) == STATISTIC + 1);

    aggregator *g = aggregator_create(&f, OPENBLAS, 1);
    CHECK_OK(rf_aggregate_fold(&g->a, RF_DELTA, (double[]){0, 1}, &err));
    CHECK(*last_value(g->a.model, STATISTIC) == -INFINITY);
    aggregator_destroy(g);
    federation_destroy(&f);
}

static void test_dropouts_and_frozen_tensors_are_not_measured(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2", 2);
    f.examples[1] = 0;
    CHECK(fault_with(&f, 1, TALL, NAN) == 0);
    CHECK(fault_with(&f, 0, FROZEN, NAN) == 0);
    federation_destroy(&f);
}

static void test_measuring_reports_failed_reads_and_allocations(void **state)
{
    federation f = federation_create(model_of_every_role(), "0.2", 2);
    aggregator *g = aggregator_create(&f, OPENBLAS, 2);
    double faults[2];
    for (long nth = 1;
         STARVES(nth, rf_aggregate_measure(faults, &g->a, f.examples, &err));
         nth++)
        continue;
    f.examples[1] = 0;
    CHECK_FAILS(rf_aggregate_measure(faults, &g->a, (double[]){1, 1}, &err),
                RF_EIO, "client 1 sent no");
    aggregator_destroy(g);
    federation_destroy(&f);
}

static void test_shares_follow_examples_and_a_power_of_capacity(void **state)
{
    static const struct {
        double examples[3], capacity_weight, shares[3];
    } cases[] = {
        {{10, 30, 60}, 0, {0.1, 0.3, 0.6}},
        {{40, 10, 1}, 1, {0.4, 0.4, 0.2}},
        {{16, 3, 0}, 2, {0.25, 0.75, 0}},
        {{5, 5, 0}, 1000, {0, 1, 0}}, /* every plain power would underflow */
        {{0, 0, 0}, 1, {0, 0, 0}},
    };
    rf_plan plan = {.client_count = 3, .keeps = (rf_keep[]){10, 40, 200}};
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        double shares[3];
        bool any = rf_aggregate_shares(shares, &plan, cases[i].examples,
                                       cases[i].capacity_weight);
        CHECK(any == (cases[i].examples[0] > 0));
        for (size_t c = 0; c < 3; c++)
            CHECK_NEAR(shares[c], cases[i].shares[c], 4 * DBL_EPSILON);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_nan_or_infinity_faults_its_client_and_layer),
        cmocka_unit_test(test_the_last_faulty_layer_is_the_one_reported),
        cmocka_unit_test(test_factors_that_would_overflow_are_a_fault),
        cmocka_unit_test(test_updates_that_pass_cannot_overflow_together),
        cmocka_unit_test(test_a_mask_keeps_the_infinities_that_the_model_has),
        cmocka_unit_test(test_dropouts_and_frozen_tensors_are_not_measured),
        cmocka_unit_test(test_measuring_reports_failed_reads_and_allocations),
        cmocka_unit_test(test_shares_follow_examples_and_a_power_of_capacity),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
