/* Allocation and size arithmetic. Everything here is released with free(). */
#ifndef RF_CORE_MEMORY_H
#define RF_CORE_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* A cache line, and the widest vector. BLAS kernels order their sums by
 * alignment, so fixing it is part of getting the same bits every time. */
#define RF_ALIGN 64

#define RF_COUNT(array) (sizeof(array) / sizeof(array)[0])

/* Aligned room for `count` items; NULL on overflow or exhaustion, and never
 * because `count` is 0. */
void *rf_malloc(size_t count, size_t size);
void *rf_calloc(size_t count, size_t size);
char *rf_strdup(const char *text);

/* Given an array of `count` items that only this function has allocated (or
 * NULL), returns one with a zeroed item after them. On failure it returns NULL
 * and `items` stays valid. */
void *rf_grow(void *items, size_t count, size_t size);

/* A size in /proc/self/status, such as "VmHWM:"; 0 if it cannot be read. */
uint64_t rf_process_bytes(const char *field);

static inline size_t rf_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t rf_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t rf_ceil_div(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

static inline size_t rf_round_up(size_t a, size_t multiple)
{
    return rf_ceil_div(a, multiple) * multiple;
}

/* Returns to the system what glibc holds of freed memory. */
void rf_memory_give_back(void);

/* a * b, or SIZE_MAX, which every limit and allocator refuses. */
static inline size_t rf_mul(size_t a, size_t b)
{
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

#endif
