/* Random streams: the published generator, and what is drawn from it. */
#include <math.h>

#include "tests/support/tensors.h"

enum { DRAWS = 100000 };

/* The known answers that come with the Random123 library. */
static void test_philox_gives_the_published_answers(void **state)
{
    static const struct {
        uint32_t counter[4], key[2], answer[4];
    } known[] = {
        {{0}, {0}, {0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}},
        {{~0U, ~0U, ~0U, ~0U},
         {~0U, ~0U},
         {0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}},
        {{0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344},
         {0xA4093822, 0x299F31D0},
         {0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}},
    };
    for (size_t i = 0; i < RF_COUNT(known); i++) {
        uint32_t out[4];
        rf_philox(out, known[i].counter, known[i].key);
        assert_memory_equal(out, known[i].answer, sizeof out);
    }
}

static void test_a_stream_depends_on_its_key_alone(void **state)
{
    rf_random a = rf_random_stream(7, "terms", 3, "fc"), b = a;
    rf_random early = rf_random_branch(&a, "client");
    for (int i = 0; i < 9; i++)
        CHECK(rf_random_bits(&a) == rf_random_bits(&b));
    rf_random late = rf_random_branch(&a, "client");
    CHECK(rf_random_bits(&early) == rf_random_bits(&late));
}

static void test_streams_with_different_keys_are_independent(void **state)
{
    rf_random base = rf_random_stream(1, "ab", 0, "c");
    const rf_random streams[] = {
        base,
        rf_random_stream(2, "ab", 0, "c"),
        rf_random_stream(1 + (1ULL << 32), "ab", 0, "c"),
        rf_random_stream(1, "ab", 1, "c"),
        rf_random_stream(1, "ab", 1ULL << 32, "c"),
        rf_random_stream(1, "ab", 0, "d"),
        rf_random_stream(1, "a", 0, "bc"),
        rf_random_stream(1, "c", 0, "ab"),
        rf_random_branch(&base, ""),
        rf_random_branch(&base, "c"),
    };
    const size_t words = 1000;
    for (size_t i = 0; i < RF_COUNT(streams); i++)
        for (size_t j = 0; j < i; j++) {
            rf_random a = streams[i], b = streams[j];
            size_t differing = 0;
            for (size_t k = 0; k < words; k++)
                differing += (size_t)__builtin_popcountll(rf_random_bits(&a) ^
                                                          rf_random_bits(&b));
            CHECK_FREQUENCY(differing, 64 * words, 0.5);
        }
}

static void test_a_stream_does_not_wrap_after_32_bits(void **state)
{
    rf_random start = test_random("wrap"), far = start;
    far.counter[0] = UINT32_MAX;
    rf_random_bits(&far); /* a block holds two draws */
    rf_random_bits(&far);
    CHECK(rf_random_bits(&far) != rf_random_bits(&start));
}

/* At the second bound, a bare remainder would favour the first third. */
static void test_below_is_uniform(void **state)
{
    const size_t bounds[] = {3, SIZE_MAX / 4 * 3};
    rf_random random = test_random("below");
    for (size_t b = 0; b < RF_COUNT(bounds); b++) {
        size_t thirds[3] = {0};
        for (size_t i = 0; i < DRAWS; i++) {
            size_t x = rf_random_below(&random, bounds[b]);
            CHECK(x < bounds[b]);
            thirds[x / (bounds[b] / 3)]++;
        }
        for (size_t i = 0; i < 3; i++)
            CHECK_FREQUENCY(thirds[i], DRAWS, 1.0 / 3);
    }
    CHECK(rf_random_below(&random, 1) == 0);
}

/* Draws a variate and returns its distribution function there. */
typedef double quantile_fn(rf_random *random, double shape);

static void check_uniform(quantile_fn *draw, double shape)
{
    enum { BINS = 20 };
    size_t bins[BINS] = {0}, below = 0;
    rf_random random = test_random("quantiles");
    for (size_t i = 0; i < DRAWS; i++) {
        double q = draw(&random, shape);
        CHECK(q > 0 && q < 1);
        bins[(size_t)(q * BINS)]++;
    }
    for (size_t i = 0; i < BINS; i++) {
        below += bins[i];
        CHECK_FREQUENCY(bins[i], DRAWS, 1.0 / BINS);
        CHECK_FREQUENCY(below, DRAWS, (double)(i + 1) / BINS);
    }
}

static double uniform_quantile(rf_random *random, double shape)
{
    return rf_random_uniform(random);
}

static double normal_quantile(rf_random *random, double shape)
{
    return erfc(-rf_random_normal(random) / M_SQRT2) / 2;
}

/* By the power series of the incomplete gamma function. */
static double gamma_quantile(rf_random *random, double shape)
{
    double log_x = rf_random_log_gamma(random, shape), x = exp(log_x);
    double sum = 0, term = 1;
    for (int k = 1; term > 1e-17 * sum; k++) {
        sum += term;
        term *= x / (shape + k);
    }
    return sum * exp(shape * log_x - x - lgamma(shape + 1));
}

static void test_uniform_variates_fill_the_open_interval(void **state)
{
    check_uniform(uniform_quantile, 0);
}

static void test_normal_variates_follow_their_law(void **state)
{
    check_uniform(normal_quantile, 0);
}

static void test_gamma_variates_follow_their_law_at_any_shape(void **state)
{
    const double shapes[] = {1e-4, 0.1, 1, 2.5, 40};
    for (size_t i = 0; i < RF_COUNT(shapes); i++)
        check_uniform(gamma_quantile, shapes[i]);
}

static void test_every_permutation_is_equally_likely(void **state)
{
    size_t seen[256] = {0}; /* by four digits in base 4 */
    rf_random random = test_random("shuffle");
    for (size_t i = 0; i < DRAWS; i++) {
        uint32_t p[4];
        rf_random_permutation(p, &random, 4);
        seen[p[0] << 6 | p[1] << 4 | p[2] << 2 | p[3]]++;
    }
    for (unsigned code = 0; code < RF_COUNT(seen); code++) {
        unsigned digits = 0;
        for (unsigned shift = 0; shift < 8; shift += 2)
            digits |= 1U << (code >> shift & 3);
        CHECK_FREQUENCY(seen[code], DRAWS, digits == 0xF ? 1.0 / 24 : 0);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_philox_gives_the_published_answers),
        cmocka_unit_test(test_a_stream_depends_on_its_key_alone),
        cmocka_unit_test(test_streams_with_different_keys_are_independent),
        cmocka_unit_test(test_a_stream_does_not_wrap_after_32_bits),
        cmocka_unit_test(test_below_is_uniform),
        cmocka_unit_test(test_uniform_variates_fill_the_open_interval),
        cmocka_unit_test(test_normal_variates_follow_their_law),
        cmocka_unit_test(test_gamma_variates_follow_their_law_at_any_shape),
        cmocka_unit_test(test_every_permutation_is_equally_likely),
    };
    return test_main(tests, RF_COUNT(tests), argc, argv);
}
