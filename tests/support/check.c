#include "tests/support/check.h"

#include <ftw.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

rf_error err;

static uint64_t test_seed(void)
{
    const char *text = getenv("REFRACT_TEST_SEED");
    uint64_t seed;
    return text && rf_parse_count(&seed, text) ? seed : 1;
}

void check_failed(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vprint_error(format, args);
    va_end(args);
    print_error(" (REFRACT_TEST_SEED=%" PRIu64 ")\n", test_seed());
    _fail(file, line);
    abort();
}

void check_fails(const char *file, int line, rf_status actual,
                 rf_status expected, const char *words)
{
    if (actual != expected || !strstr(err.message, words))
        check_failed(file, line, "wanted status %d and '%s', got %d and '%s'",
                     expected, words, actual,
                     actual == RF_OK ? "" : err.message);
}

void check_near(const char *file, int line, double actual, double expected,
                double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance))
        check_failed(file, line, "%.12g is not within %g of %.12g", actual,
                     tolerance, expected);
}

void check_close(const char *file, int line, const float *actual,
                 const float *expected, size_t count, double tolerance)
{
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(expected[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabs((double)actual[i] - expected[i]) <= tolerance * largest))
            check_failed(file, line,
                         "element %zu of %zu is %.9g, not within %g of %.9g", i,
                         count, actual[i], tolerance * largest, expected[i]);
}

rf_random test_random(const char *name)
{
    return rf_random_stream(test_seed(), "test", 0, name);
}

float *random_floats(rf_random *random, size_t count)
{
    float *values = rf_malloc(count, sizeof *values);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)rf_random_normal(random);
    return values;
}

static rf_path scratch;

static int remove_entry(const char *path, const struct stat *info, int kind,
                        struct FTW *walk)
{
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

rf_path scratch_path(const char *name)
{
    if (!scratch.text[0]) {
        const char *base = getenv("TMPDIR");
        CHECK_OK(rf_path_join(&scratch, base ? base : "/tmp",
                              "refract-test-XXXXXX", &err));
        CHECK(mkdtemp(scratch.text) && atexit(remove_scratch) == 0);
    }
    rf_path path;
    CHECK_OK(rf_path_join(&path, scratch.text, name, &err));
    return path;
}

int test_main(const struct CMUnitTest *tests, size_t count, int argc,
              char **argv)
{
    if (argc < 2)
        return _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL) != 0;
    bool listing = strcmp(argv[1], "--list") == 0;
    for (size_t i = 0; i < count; i++)
        if (listing)
            puts(tests[i].name);
        else if (strcmp(tests[i].name, argv[1]) == 0)
            return _cmocka_run_group_tests(argv[0], tests + i, 1, NULL, NULL) !=
                   0;
    if (!listing)
        fprintf(stderr, "no test is named %s\n", argv[1]);
    return !listing;
}
