/* Catching a wrong matrix product by its row sums: those of C = A B are A times
 * those of B. docs/faults.md has the limits, and what they let through. */
#ifndef RF_CORE_CHECKSUM_H
#define RF_CORE_CHECKSUM_H

#include "core/error.h"
#include "core/sums.h"

extern const char *const rf_fault_check_names[]; /* ends with NULL */

#define RF_COMPUTE_RATIO 10

typedef struct {
    rf_fault_check scheme;
    double compute_ratio; /* peak operations for each byte from memory */
} rf_fault_policy;

/* Of c (m, n) = a (m, k) b (k, n). */
typedef struct {
    size_t m, n, k;
} rf_sides;

/* Operations for each byte of the three matrices. */
double rf_intensity(rf_sides sides, size_t value_bytes);

/* RF_CHECK_GLOBAL or RF_CHECK_TILED, for a policy that is not off. */
rf_fault_check rf_scheme_for(rf_fault_policy policy, rf_sides sides);

/* How many rows to multiply before they are checked. */
size_t rf_rows_at_once(rf_fault_policy policy, rf_sides sides);

typedef enum {
    RF_CLEAN,
    RF_SUSPECT, /* rounding is seldom this large */
    RF_WRONG,   /* it cannot be */
} rf_finding;

/* A row's limit is one of the first two times its size, plus `floor`. A row of
 * a size past `most` may have overflowed, and is not judged. */
typedef struct {
    double suspect, hard, floor, most;
} rf_tolerance;

/* `input_error` is the relative one of hardware that rounds the factors. */
rf_tolerance rf_tolerance_of(rf_sides sides, double input_error);

/* The worst of `count` rows, whose sums came out as `actual`. */
rf_finding rf_judge_rows(const double *actual, rf_sums expected, size_t count,
                         const rf_tolerance *tolerance);

/* Continues a hash, which any change of one value changes. */
uint64_t rf_digest_floats(uint64_t digest, const float *values, size_t count);

typedef struct {
    rf_finding finding;
    uint64_t digest; /* of the result */
} rf_attempt;

/* Repeats a computation that was not clean until two attempts in a row agree,
 * and says whether it was a fault or only rounding. It is RF_EFAULT if they
 * never agree, or agree on what is wrong. */
typedef rf_status rf_attempt_fn(rf_attempt *out, void *context, rf_error *err);
rf_status rf_repeat_until_sure(bool *faulty, rf_attempt first,
                               rf_attempt_fn *again, void *context,
                               rf_error *err);

void rf_fault_counts_add(rf_fault_counts *total, const rf_fault_counts *more);

#endif
