/* What every C test includes: cmocka, and a few checks of our own. */
#ifndef RF_TESTS_SUPPORT_CHECK_H
#define RF_TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/file.h"
#include "core/memory.h"
#include "core/random.h"

/* Pass `&err` to whatever can fail; the checks below report its message. */
extern rf_error err;

/* Unlike cmocka's own, static analysis knows that these end a failing test. */
#define CHECK(condition) \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, "%s", #condition))

#define CHECK_OK(call) \
    ((call) == RF_OK   \
         ? (void)0     \
         : check_failed(__FILE__, __LINE__, "%s: %s", #call, err.message))

/* The call fails with `status`, and its message holds `words`. */
#define CHECK_FAILS(call, status, words) \
    check_fails(__FILE__, __LINE__, call, status, words)

/* A NaN is near nothing. */
#define CHECK_NEAR(actual, expected, tolerance) \
    check_near(__FILE__, __LINE__, actual, expected, tolerance)

/* No element differs by more than `tolerance` times the largest expected. */
#define CHECK_CLOSE(actual, expected, count, tolerance) \
    check_close(__FILE__, __LINE__, actual, expected, count, tolerance)

_Noreturn void check_failed(const char *file, int line, const char *format, ...)
    RF_PRINTF(3, 4);
void check_fails(const char *file, int line, rf_status actual,
                 rf_status expected, const char *words);
void check_near(const char *file, int line, double actual, double expected,
                double tolerance);
void check_close(const char *file, int line, const float *actual,
                 const float *expected, size_t count, double tolerance);

/* A stream from $REFRACT_TEST_SEED, or else seed 1. Failures print the seed. */
rf_random test_random(const char *name);

/* Standard normal values, to be freed. */
float *random_floats(rf_random *random, size_t count);

/* A path in a folder that is this process's own and is removed at exit. */
rf_path scratch_path(const char *name);

/* With no argument runs every test; with a name, that one; --list names them.
 */
int test_main(const struct CMUnitTest *tests, size_t count, int argc,
              char **argv);

#endif
