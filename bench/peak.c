#include "bench/peak.h"

#include <stddef.h>

enum { SUMS = 12 }; /* independent ones, enough to hide the latency */

/* The same loop for each width of vector. This file alone is built so that a
 * multiply and an add are fused. */
#define DEFINE_LOOP(name, lanes)                                              \
    static float name(double operations)                                      \
    {                                                                         \
        typedef float vec __attribute__((vector_size(4 * (lanes))));          \
        vec sums[SUMS], by = (vec){0} + (float)(1 / (operations + 2)) + 0.5F; \
        for (size_t i = 0; i < SUMS; i++)                                     \
            sums[i] = by * (float)i;                                          \
        for (size_t left = (size_t)(operations / (2 * SUMS * (lanes)));       \
             left > 0; left--)                                                \
            _Pragma("GCC unroll 12") for (size_t i = 0; i < SUMS; i++)        \
                sums[i] = sums[i] * by + by;                                  \
        for (size_t i = 1; i < SUMS; i++)                                     \
            sums[0] += sums[i];                                               \
        float total = 0;                                                      \
        for (size_t i = 0; i < (lanes); i++)                                  \
            total += sums[0][i];                                              \
        return total;                                                         \
    }

DEFINE_LOOP(with_4_lanes, 4)
#ifdef __x86_64__
__attribute__((target("avx2,fma"))) DEFINE_LOOP(with_8_lanes, 8)
    __attribute__((target("avx512f"))) DEFINE_LOOP(with_16_lanes, 16)
#endif

        float multiply_and_add(double operations)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return with_16_lanes(operations);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return with_8_lanes(operations);
#endif
    return with_4_lanes(operations);
}
