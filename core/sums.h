/* Weighted sums of a float matrix's rows, in double: the arithmetic of every
 * check of a product or a decomposition. */
#ifndef RF_CORE_SUMS_H
#define RF_CORE_SUMS_H

#include <stdbool.h>
#include <stddef.h>

/* A matrix (rows, cols), which may be stored transposed. */
typedef struct {
    const float *values;
    size_t rows, cols;
    size_t pitch; /* the length of a stored row */
    bool transposed;
} rf_operand;

static inline rf_operand rf_operand_of(const float *values, size_t rows,
                                       size_t cols)
{
    return (rf_operand){values, rows, cols, cols, false};
}

static inline rf_operand rf_operand_turned(rf_operand x)
{
    return (rf_operand){x.values, x.cols, x.rows, x.pitch, !x.transposed};
}

static inline rf_operand rf_operand_rows(rf_operand x, size_t first,
                                         size_t count)
{
    x.values += x.transposed ? first : first * x.pitch;
    x.rows = count;
    return x;
}

/* A vector, and perhaps the same sums of absolute values, which bound their
 * rounding. */
typedef struct {
    double *sum, *size;
} rf_sums;

/* Adds x weights.sum to out.sum and, unless that is NULL, |x| weights.size to
 * out.size. Zeroed `weights` stand for ones. */
void rf_sums_add(rf_sums out, rf_operand x, rf_sums weights);

/* The same, into sums that start at 0. */
void rf_sums_set(rf_sums out, rf_operand x, rf_sums weights);

#endif
