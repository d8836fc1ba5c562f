/* The accountant beside Opacus's, and the randomness of a private round. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "aggregation/accountant.h"
#include "aggregation/noise.h"
#include "tests/support/tensors.h"

static double epsilon_of(double rate, double noise, uint64_t rounds,
                         double delta)
{
    rf_spend round = rf_spend_of_round(rate, noise),
             total = rf_spend_after(&(rf_spend){0}, &round, rounds);
    return rf_spend_epsilon(&total, delta);
}

static void test_epsilon_is_that_of_opacus(void **state)
{
    FILE *file = fopen("tests/fixtures/epsilon.txt", "r");
    char line[128];
    CHECK(file && fgets(line, sizeof line, file));
    size_t count = 0;
    double worst = 0;
    for (; fgets(line, sizeof line, file); count++) {
        double x[5];
        char *at = line;
        for (size_t i = 0; i < RF_COUNT(x); i++)
            x[i] = strtod(at, &at);
        double ours = epsilon_of(x[0], x[1], (uint64_t)x[2], x[3]),
               theirs = fmax(x[4], 0);
        CHECK_NEAR(ours, theirs, 1e-4 * theirs);
        worst = fmax(worst, fabs(ours / theirs - 1));
    }
    print_message("the worst difference is %.2g\n", worst);
    CHECK(count == 100);
    fclose(file);
}

static void test_calibrated_noise_is_enough_and_just_enough(void **state)
{
    static const double cases[][3] = {
        {0.1, 100, 4}, {1, 1, 0.5}, {1e-3, 5000, 1}};
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        double rate = cases[i][0], noise;
        uint64_t rounds = (uint64_t)cases[i][1];
        rf_guarantee wanted = {cases[i][2], 1e-6};
        CHECK_OK(rf_noise_calibrate(&noise, rate, rounds, wanted, &err));
        CHECK(epsilon_of(rate, noise, rounds, 1e-6) <= wanted.epsilon);
        CHECK(epsilon_of(rate, noise * 0.998, rounds, 1e-6) > wanted.epsilon);
        rf_spend round = rf_spend_of_round(rate, noise);
        uint64_t most =
            rf_rounds_affordable(&(rf_spend){0}, &round, wanted, UINT32_MAX);
        CHECK(most >= rounds &&
              epsilon_of(rate, noise, most + 1, 1e-6) > wanted.epsilon);
        CHECK(rf_rounds_affordable(&round, &round, wanted, UINT32_MAX) ==
              most - 1);
    }
    CHECK_FAILS(rf_noise_calibrate(&(double){0}, 1, 1,
                                   (rf_guarantee){0.01, 1e-30}, &err),
                RF_EINVAL, "no noise is enough");
}

/* No seed decides these, so each check allows seven standard errors. */
static void
test_noise_is_gaussian_fresh_and_on_trained_tensors_only(void **state)
{
    enum { COUNT = 400001 };
    rf_model *model = empty_model();
    for (rf_role role = RF_ROLE_DENSE; role <= RF_ROLE_FROZEN; role++)
        memset(add_whole_tensor(model, rf_role_names[role], role, RF_F32,
                                SHAPE(COUNT, 1))
                   ->data,
               0, COUNT * sizeof(float));
    rf_backend backend = backend_open(REFERENCE, 2);
    CHECK_OK(
        rf_noise_add(&(rf_aggregation){model, .layers = (size_t[]){0, 1, 2, 3},
                                       .layer_count = 4, .backend = &backend},
                     0.25, &err));
    const float *x = model->tensors[RF_ROLE_DENSE].data,
                *y = model->tensors[RF_ROLE_FACTOR].data;
    double sums[5] = {0};
    size_t beyond = 0;
    for (size_t i = 0; i < COUNT; i++) {
        double z = x[i] / 0.25;
        const double terms[] = {z, z * z - 1, z * y[i] / 0.25,
                                z * x[(i + 1) % COUNT] / 0.25,
                                z * x[(i + 4096) % COUNT] / 0.25};
        for (size_t k = 0; k < RF_COUNT(sums); k++)
            sums[k] += terms[k] / COUNT;
        beyond += fabs(z) > 3;
    }
    print_message("the variance is %.4f of the stated\n", 1 + sums[1]);
    for (size_t k = 0; k < RF_COUNT(sums); k++)
        CHECK_NEAR(sums[k], 0, 7 * sqrt((k == 1 ? 2.0 : 1.0) / COUNT));
    CHECK_FREQUENCY(beyond, COUNT, erfc(3 / sqrt(2)));
    CHECK(x[COUNT - 1] != 0 &&
          rf_sum_squares(model->tensors[RF_ROLE_FROZEN].data, COUNT) == 0);
    backend_close(&backend);
    rf_model_destroy(model);
}

static void test_a_toss_has_its_chance(void **state)
{
    CHECK_OK(rf_noise_begin(&err));
    size_t hits = 0, sure = 0;
    for (size_t i = 0; i < 20000; i++) {
        hits += rf_secret_toss(0.1);
        sure += rf_secret_toss(1);
    }
    CHECK_FREQUENCY(hits, 20000, 0.1);
    CHECK(sure == 20000);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_epsilon_is_that_of_opacus),
        cmocka_unit_test(test_calibrated_noise_is_enough_and_just_enough),
        cmocka_unit_test(
            test_noise_is_gaussian_fresh_and_on_trained_tensors_only),
        cmocka_unit_test(test_a_toss_has_its_chance),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
