/* The samplers' inclusion probabilities: exact, drawn, and beside R's. */
#include <math.h>
#include <stdio.h>

#include "sampling/poisson.h"
#include "tests/support/tensors.h"

enum { MOST_ITEMS = 20, R_DESIGNS = 5, DRAWS = 40000 };

/* R stops its fit when a step is below 1e-6, and we at 1e-10. */
#define R_TOLERANCE 1e-6
#define FIT_TOLERANCE 2e-10

typedef struct {
    size_t count, n;
    double pi[MOST_ITEMS], joint[MOST_ITEMS][MOST_ITEMS];
} design;

static double read_number(FILE *file)
{
    char word[32];
    double value;
    CHECK(fscanf(file, "%31s", word) == 1 && rf_parse_real(&value, word));
    return value;
}

static void read_r_designs(design designs[R_DESIGNS])
{
    FILE *file = fopen("tests/fixtures/conditional_poisson.txt", "r");
    char versions[256];
    CHECK(file && fgets(versions, sizeof versions, file));
    for (design *d = designs; d < designs + R_DESIGNS; d++) {
        d->count = (size_t)read_number(file);
        d->n = (size_t)read_number(file);
        CHECK(d->count <= MOST_ITEMS);
        for (size_t i = 0; i < d->count; i++)
            d->pi[i] = read_number(file);
        for (size_t i = 0; i < d->count; i++)
            for (size_t j = 0; j < d->count; j++)
                d->joint[i][j] = read_number(file);
    }
    fclose(file);
}

/* Follows every path of a draw at once, but only those that take item `given`,
 * if there is one. taken[i] is then the chance of taking both it and a later
 * item i, or i alone. */
static void follow_draws(double *taken, const rf_poisson *poisson, size_t count,
                         size_t n, size_t given)
{
    double *wanting = rf_calloc(n + 1, sizeof *wanting); /* by items left */
    CHECK(wanting);
    wanting[n] = 1;
    for (size_t i = 0; i < count; i++) {
        taken[i] = 0;
        for (size_t left = 0; left <= n; left++) {
            double taking = wanting[left] * rf_poisson_chance(poisson, i, left);
            wanting[left] = i == given ? 0 : wanting[left] - taking;
            if (left > 0)
                wanting[left - 1] += taking;
            taken[i] += taking;
        }
    }
    for (size_t left = 1; left <= n; left++)
        CHECK(wanting[left] == 0); /* no path ends short */
    free(wanting);
}

static void test_conditional_poisson_has_the_probabilities_of_r(void **state)
{
    design designs[R_DESIGNS];
    read_r_designs(designs);
    for (const design *d = designs; d < designs + R_DESIGNS; d++) {
        rf_poisson *poisson;
        CHECK_OK(rf_poisson_create(&poisson, d->pi, d->count, d->n, &err));
        for (size_t i = 0; i < d->count; i++) {
            double joint[MOST_ITEMS];
            follow_draws(joint, poisson, d->count, d->n, i);
            CHECK_NEAR(joint[i], d->pi[i], FIT_TOLERANCE);
            for (size_t j = i; j < d->count; j++)
                CHECK_NEAR(joint[j], d->joint[i][j], R_TOLERANCE);
        }
        rf_poisson_destroy(poisson);
    }
}

/* Checks the size of each draw and the frequency of each item, and of each pair
 * if `jointly`. */
static void check_draws(const design *d, rf_sampler_kind kind, bool jointly)
{
    rf_sampler *sampler;
    CHECK_OK(rf_sampler_create(&sampler, kind, d->pi, d->count, d->n, &err));
    rf_random random = test_random(rf_sampler_names[kind]);
    size_t together[MOST_ITEMS][MOST_ITEMS] = {{0}};
    for (size_t draw = 0; draw < DRAWS; draw++) {
        bool held[MOST_ITEMS];
        rf_sampler_draw(held, sampler, &random);
        size_t size = 0;
        for (size_t i = 0; i < d->count; i++) {
            size += held[i];
            for (size_t j = 0; held[i] && j <= i; j++)
                together[i][j] += held[j];
        }
        CHECK(size == d->n);
    }
    for (size_t i = 0; i < d->count; i++) {
        CHECK_FREQUENCY(together[i][i], DRAWS, d->pi[i]);
        for (size_t j = 0; jointly && j < i; j++)
            CHECK_FREQUENCY(together[i][j], DRAWS, d->joint[i][j]);
    }
    rf_sampler_destroy(sampler);
}

static void test_conditional_poisson_draws_pairs_as_often_as_r(void **state)
{
    design designs[R_DESIGNS];
    read_r_designs(designs);
    for (size_t i = 0; i < R_DESIGNS; i++)
        check_draws(&designs[i], RF_CONDITIONAL_POISSON, true);
}

static void test_systematic_draws_have_the_same_marginals(void **state)
{
    design designs[R_DESIGNS];
    read_r_designs(designs);
    for (size_t i = 0; i < R_DESIGNS; i++)
        check_draws(&designs[i], RF_SYSTEMATIC, false);
}

/* In a fixed order, neighbours would never be drawn together. */
static void test_systematic_draws_favour_no_pair(void **state)
{
    design d = {.count = 4, .n = 2, .pi = {0.5, 0.5, 0.5, 0.5}};
    for (size_t i = 0; i < d.count; i++)
        for (size_t j = 0; j < i; j++)
            d.joint[i][j] = 1.0 / 6;
    check_draws(&d, RF_SYSTEMATIC, true);
}

/* The streams are rigged to put the comb at either end of its range, where a
 * sum that is a little off would gain or lose an item. */
static void test_rounding_cannot_change_a_systematic_draws_size(void **state)
{
    static const struct {
        uint32_t bits;
        double pi[2];
    } cases[] = {{0, {0.5, 0.5 + 1e-7}}, {UINT32_MAX, {0.5, 0.5 - 1e-7}}};
    for (size_t i = 0; i < RF_COUNT(cases); i++) {
        uint32_t bits = cases[i].bits;
        rf_random rigged = {.block = {bits, bits, bits, bits}, .left = 4};
        rf_sampler *sampler;
        CHECK_OK(rf_sampler_create(&sampler, RF_SYSTEMATIC, cases[i].pi, 2, 1,
                                   &err));
        bool held[2];
        rf_sampler_draw(held, sampler, &rigged);
        CHECK(held[0] != held[1]);
        rf_sampler_destroy(sampler);
    }
}

static void test_certain_and_impossible_items_are_respected(void **state)
{
    static const design designs[] = {
        {6, 3, .pi = {0.25, 1, 0, 0.75, 1 - 1e-12, 1e-12}},
        {3, 2, .pi = {1, 0, 1}},
        {3, 1, .pi = {1, 1e-8, 1e-8}},         /* none of the rest is wanted */
        {3, 2, .pi = {1 - 1e-8, 1 - 1e-8, 0}}, /* all of the rest are */
        {4, 1, .pi = {1 - 4e-9, 2e-9, 1e-9, 1e-9}},
    };
    for (size_t i = 0; i < RF_COUNT(designs); i++) {
        check_draws(&designs[i], RF_CONDITIONAL_POISSON, false);
        check_draws(&designs[i], RF_SYSTEMATIC, false);
    }
}

/* Fits the items of a design that are left to chance. */
static void check_fit(double *pi, size_t count)
{
    size_t open = 0;
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        if (pi[i] > 0 && pi[i] < 1) {
            sum += pi[i];
            pi[open++] = pi[i];
        }
    size_t n = (size_t)lround(sum);
    double *taken = rf_malloc(open, sizeof *taken);
    CHECK(taken && n > 0 && n < open);
    rf_poisson *poisson;
    CHECK_OK(rf_poisson_create(&poisson, pi, open, n, &err));
    follow_draws(taken, poisson, open, n, SIZE_MAX);
    for (size_t i = 0; i < open; i++)
        CHECK_NEAR(taken[i], pi[i], FIT_TOLERANCE);
    rf_poisson_destroy(poisson);
    free(taken);
}

static void test_the_fit_converges_on_long_spectra(void **state)
{
    enum { COUNT = 1024 };
    const double conditions[] = {1, 30, 1e5};
    const size_t sizes[] = {1, 103, 512, COUNT - 1};
    for (size_t c = 0; c < RF_COUNT(conditions); c++) {
        double *values = falling_spectrum(COUNT, conditions[c]);
        for (size_t i = 0; i < RF_COUNT(sizes); i++)
            for (rf_strategy s = RF_UNBIASED; s <= RF_COLLECTIVE; s++) {
                double pi[COUNT], omega[COUNT];
                rf_strategy_design(pi, omega, s,
                                   &(rf_cluster){values, COUNT, sizes[i], 10});
                check_fit(pi, COUNT);
            }
        free(values);
    }
}

/* Pairs p and 1 - p, down to the least that a sampler leaves to chance. */
static void test_the_fit_converges_on_extreme_probabilities(void **state)
{
    enum { MOST_PAIRS = 256 };
    rf_random random = test_random("extreme");
    for (size_t pairs = 1; pairs <= MOST_PAIRS; pairs *= 2)
        for (int nearest = 0; nearest <= 8; nearest += 4) {
            double pi[2 * MOST_PAIRS];
            for (size_t i = 0; i < pairs; i++) {
                pi[i] = pow(10, (9 - nearest) * rf_random_uniform(&random) - 9);
                pi[pairs + i] = 1 - pi[i];
            }
            check_fit(pi, 2 * pairs);
        }
}

static void test_probabilities_that_make_no_design_are_refused(void **state)
{
    static const struct {
        double pi[2];
        const char *words;
    } cases[] = {{{1.5, -0.5}, "probability 0 is 1.5"},
                 {{1, NAN}, "probability 1 is nan"},
                 {{0.5, 0.4}, "sum to 0.9, not to 1"}};
    rf_sampler *sampler;
    for (size_t i = 0; i < RF_COUNT(cases); i++)
        CHECK_FAILS(
            rf_sampler_create(&sampler, RF_SYSTEMATIC, cases[i].pi, 2, 1, &err),
            RF_EINVAL, cases[i].words);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_conditional_poisson_has_the_probabilities_of_r),
        cmocka_unit_test(test_conditional_poisson_draws_pairs_as_often_as_r),
        cmocka_unit_test(test_systematic_draws_have_the_same_marginals),
        cmocka_unit_test(test_systematic_draws_favour_no_pair),
        cmocka_unit_test(test_rounding_cannot_change_a_systematic_draws_size),
        cmocka_unit_test(test_certain_and_impossible_items_are_respected),
        cmocka_unit_test(test_the_fit_converges_on_long_spectra),
        cmocka_unit_test(test_the_fit_converges_on_extreme_probabilities),
        cmocka_unit_test(test_probabilities_that_make_no_design_are_refused),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
