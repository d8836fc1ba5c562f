#include "core/checksum.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/memory.h"

const char *const rf_fault_check_names[] = {"off", "auto", "global", "tiled",
                                            NULL};

#define FLOAT_ROUNDING 0x1p-24
#define DOUBLE_ROUNDING 0x1p-53
#define SUSPECT_ROUNDINGS 4

/* A tile's rows of a and c stay in L2, and are enough to repay packing b. */
#define TILE_FLOATS ((size_t)48 << 10)
#define LEAST_TILE_ROWS 96

#define MOST_ATTEMPTS 5

double rf_intensity(rf_sides sides, size_t value_bytes)
{
    double m = (double)sides.m, n = (double)sides.n, k = (double)sides.k;
    return 2 * m * n * k / ((double)value_bytes * (m * k + k * n + m * n));
}

rf_fault_check rf_scheme_for(rf_fault_policy policy, rf_sides sides)
{
    if (policy.scheme != RF_CHECK_AUTO)
        return policy.scheme;
    return rf_intensity(sides, sizeof(float)) >= policy.compute_ratio
               ? RF_CHECK_GLOBAL
               : RF_CHECK_TILED;
}

size_t rf_rows_at_once(rf_fault_policy policy, rf_sides sides)
{
    size_t most = rf_max(TILE_FLOATS / (sides.n + sides.k), LEAST_TILE_ROWS);
    return sides.m <= most || rf_scheme_for(policy, sides) == RF_CHECK_GLOBAL
               ? sides.m
               : rf_ceil_div(sides.m, rf_ceil_div(sides.m, most));
}

/* The relative error of so many roundings in a row (Higham's gamma). */
static double compounded(size_t count, double rounding)
{
    double sum = (double)count * rounding;
    return sum < 1 ? sum / (1 - sum) : DBL_MAX;
}

/* Besides the k of a dot product, a factor may be scaled, and the result scaled
 * and added to. */
rf_tolerance rf_tolerance_of(rf_sides sides, double input_error)
{
    double hard = compounded(sides.k + 3, FLOAT_ROUNDING) +
                  2 * compounded(sides.n + sides.k, DOUBLE_ROUNDING) +
                  3 * input_error;
    return (rf_tolerance){
        fmin(hard, SUSPECT_ROUNDINGS * FLOAT_ROUNDING + input_error), hard,
        (double)sides.n * (double)sides.k * FLT_MIN, FLT_MAX / 2};
}

/* A NaN is within no limit, and no size that is one is below `most`. */
static bool any_exceeds(const double *actual, rf_sums expected, size_t count,
                        double limit, const rf_tolerance *t)
{
    for (size_t i = 0; i < count; i++)
        if (!(fabs(actual[i] - expected.sum[i]) <=
              limit * expected.size[i] + t->floor) &&
            expected.size[i] < t->most)
            return true;
    return false;
}

rf_finding rf_judge_rows(const double *actual, rf_sums expected, size_t count,
                         const rf_tolerance *tolerance)
{
    if (!any_exceeds(actual, expected, count, tolerance->suspect, tolerance))
        return RF_CLEAN;
    return any_exceeds(actual, expected, count, tolerance->hard, tolerance)
               ? RF_WRONG
               : RF_SUSPECT;
}

/* Each step is a bijection of the digest, and of the word. */
static uint64_t mix(uint64_t digest, uint64_t word)
{
    digest = (digest ^ word) * 0x9E3779B97F4A7C15U;
    return digest << 29 | digest >> 35;
}

uint64_t rf_digest_floats(uint64_t digest, const float *values, size_t count)
{
    uint64_t word = 0;
    for (; count >= 2; count -= 2, values += 2) {
        memcpy(&word, values, sizeof word);
        digest = mix(digest, word);
    }
    word = 0;
    memcpy(&word, values, count * sizeof *values);
    return mix(digest, word);
}

rf_status rf_repeat_until_sure(bool *faulty, rf_attempt first,
                               rf_attempt_fn *again, void *context,
                               rf_error *err)
{
    rf_attempt last = first;
    *faulty = first.finding == RF_WRONG;
    for (int count = 1; count < MOST_ATTEMPTS; count++) {
        rf_attempt next;
        RF_TRY(again(&next, context, err));
        bool agree = next.digest == last.digest;
        *faulty |= !agree || next.finding == RF_WRONG;
        if (agree && next.finding != RF_WRONG)
            return RF_OK;
        last = next;
    }
    return rf_fail(err, RF_EFAULT,
                   "a product came out wrong %d times, so the hardware is "
                   "faulty; have it tested",
                   MOST_ATTEMPTS);
}

void rf_fault_counts_add(rf_fault_counts *total, const rf_fault_counts *more)
{
    if (total->confirmed == 0)
        memcpy(total->first, more->first, sizeof total->first);
    total->checks += more->checks;
    total->suspects += more->suspects;
    total->confirmed += more->confirmed;
}
