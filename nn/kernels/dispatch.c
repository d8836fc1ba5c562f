#include "nn/kernels/kernels.h"

extern const rf_kernels rf_kernels_avx512, rf_kernels_avx2, rf_kernels_base;

const rf_kernels *rf_kernels_available(size_t index)
{
    const rf_kernels *usable[3];
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl"))
        usable[count++] = &rf_kernels_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        usable[count++] = &rf_kernels_avx2;
#endif
    usable[count++] = &rf_kernels_base;
    return index < count ? usable[index] : NULL;
}
