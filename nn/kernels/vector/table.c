/* One instruction set's table, and the two kernels too small for a file. */
#include "nn/kernels/vector/vector.h"

static double sum_squares(const float *values, size_t count)
{
    enum { WAYS = 4, RUN = 64 * WAYS * RF_LANES };
    double total = 0;
    size_t at = 0;
    while (count - at >= WAYS * LANES) {
        vec sums[WAYS] = {0};
        for (size_t end = rf_min(at + RUN, count); at + WAYS * LANES <= end;)
            for (size_t i = 0; i < WAYS; i++, at += LANES)
                sums[i] += load(values + at) * load(values + at);
        vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        for (size_t i = 0; i < LANES; i++)
            total += sum[i];
    }
    for (; at < count; at++)
        total += (double)values[at] * values[at];
    return total;
}

static void descend(float *weights, float *velocity, float *gradient,
                    size_t count, float scale, float momentum, float rate)
{
    for (size_t at = 0; at < count; at += LANES) {
        size_t lanes = rf_min(LANES, count - at);
        vec v = momentum * load_some(velocity + at, lanes) +
                scale * load_some(gradient + at, lanes);
        store_some(velocity + at, v, lanes);
        store_some(weights + at, load_some(weights + at, lanes) - rate * v,
                   lanes);
        store_some(gradient + at, (vec){0}, lanes);
    }
}

const rf_kernels RF_FOR_ISA(rf_kernels) = {
    .name = RF_ISA_NAME,
    .gemm = RF_FOR_ISA(rf_gemm),
    .unfold = RF_FOR_ISA(rf_unfold),
    .fold = RF_FOR_ISA(rf_fold),
    .windows_to_planes = RF_FOR_ISA(rf_windows_to_planes),
    .blocks_to_planes = RF_FOR_ISA(rf_blocks_to_planes),
    .planes_to_blocks = RF_FOR_ISA(rf_planes_to_blocks),
    .taps_to_planes = RF_FOR_ISA(rf_taps_to_planes),
    .planes_to_taps = RF_FOR_ISA(rf_planes_to_taps),
    .norm_forward = RF_FOR_ISA(rf_norm_forward),
    .norm_backward = RF_FOR_ISA(rf_norm_backward),
    .layernorm_forward = RF_FOR_ISA(rf_layernorm_forward),
    .layernorm_backward = RF_FOR_ISA(rf_layernorm_backward),
    .gelu_forward = RF_FOR_ISA(rf_gelu_forward),
    .gelu_backward = RF_FOR_ISA(rf_gelu_backward),
    .softmax_forward = RF_FOR_ISA(rf_softmax_forward),
    .softmax_backward = RF_FOR_ISA(rf_softmax_backward),
    .sum_squares = sum_squares,
    .descend = descend,
};
