/* The files of this folder are compiled once for each instruction set, with
 * RF_ISA naming it and RF_LANES the floats in one of its vectors. */
#ifndef RF_NN_KERNELS_VECTOR_VECTOR_H
#define RF_NN_KERNELS_VECTOR_VECTOR_H

#include <stdint.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "core/memory.h"
#include "nn/kernels/kernels.h"

#define LANES ((size_t)RF_LANES)
_Static_assert(RF_LANES <= RF_SLACK, "a vector may overrun by all but a lane");

/* Whether there are 32 vector registers, and not 16. */
#if RF_LANES == 16 || defined(__aarch64__)
#define RF_WIDE_FILE 1
#else
#define RF_WIDE_FILE 0
#endif

/* RF_FOR_ISA(rf_gemm) is rf_gemm_avx2, and so on. */
#define RF_PASTE(name, isa) name##_##isa
#define RF_EXPAND_AND_PASTE(name, isa) RF_PASTE(name, isa)
#define RF_FOR_ISA(name) RF_EXPAND_AND_PASTE(name, RF_ISA)

void RF_FOR_ISA(rf_gemm)(const rf_gemm *g, float *workspace);
void RF_FOR_ISA(rf_dots)(const rf_gemm *g); /* only with transpose_b alone */
void RF_FOR_ISA(rf_unfold)(float *patches, const float *image,
                           const rf_window *w, float *padded);
void RF_FOR_ISA(rf_fold)(float *image, const float *patches, const rf_window *w,
                         bool accumulate);
void RF_FOR_ISA(rf_windows_to_planes)(float *planes, const float *images,
                                      const rf_tiles *t);
void RF_FOR_ISA(rf_blocks_to_planes)(float *planes, const float *images,
                                     const rf_tiles *t);
void RF_FOR_ISA(rf_planes_to_blocks)(float *images, const float *planes,
                                     const rf_tiles *shared, bool accumulate);
void RF_FOR_ISA(rf_taps_to_planes)(float *planes, const float *taps,
                                   size_t count, bool reversed);
void RF_FOR_ISA(rf_planes_to_taps)(float *taps, const float *planes,
                                   size_t count);
void RF_FOR_ISA(rf_norm_forward)(const rf_norm *n);
void RF_FOR_ISA(rf_norm_backward)(const rf_norm_gradients *g, const rf_norm *n);

void RF_FOR_ISA(rf_layernorm_forward)(const rf_norm *shared);
void RF_FOR_ISA(rf_layernorm_backward)(const rf_norm_gradients *gradients,
                                       const rf_norm *shared);
void RF_FOR_ISA(rf_gelu_forward)(float *y, const float *x, size_t count);
void RF_FOR_ISA(rf_gelu_backward)(float *dx, const float *dy, const float *x,
                                  size_t count, bool accumulate);
void RF_FOR_ISA(rf_softmax_forward)(const rf_softmax *s);
void RF_FOR_ISA(rf_softmax_backward)(float *gradient, const rf_softmax *s);

/* For functions whose constant arguments must reach their loops. */
#define INLINE static inline __attribute__((always_inline))

/* With the sanitisers' checks in them, the widest tiles take minutes to build.
 */
#if defined(__SANITIZE_ADDRESS__) && RF_LANES == 16
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

/* A loop that is written out, so that what it indexes can stay in registers. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is being declared */
#define EACH(i, count) UNROLLED for (size_t i = 0; i < (count); i++)

typedef float vec
    __attribute__((vector_size(4 * RF_LANES), aligned(4), may_alias));
typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t mask __attribute__((vector_size(4 * RF_LANES)));

INLINE vec load(const float *from)
{
    return *(const vec *)from;
}

INLINE void store(float *to, vec v)
{
    *(vec *)to = v;
}

/* Copies fewer than LANES floats, without a call or a loop. */
INLINE void copy_short(float *to, const float *from, size_t count)
{
#pragma GCC unroll 4
    for (size_t piece = LANES / 2; piece > 0; piece /= 2)
        if (count & piece) {
            memcpy(to, from, piece * sizeof *to);
            to += piece;
            from += piece;
        }
}

/* `count` may be past the last lane, up to INT32_MAX. */
INLINE mask first_lanes(size_t count)
{
    mask lane;
    for (int i = 0; i < RF_LANES; i++)
        lane[i] = i;
    return lane < (int32_t)count;
}

/* These touch only `count` floats, at most LANES; the other lanes load as 0. */
INLINE vec load_some(const float *from, size_t count)
{
    if (count == LANES)
        return load(from);
#if RF_LANES == 16 && defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif RF_LANES == 8 && defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)first_lanes(count));
#else
    float lanes[LANES] = {0};
    copy_short(lanes, from, count);
    return load(lanes);
#endif
}

INLINE void store_some(float *to, vec v, size_t count)
{
    if (count == LANES) {
        store(to, v);
        return;
    }
#if RF_LANES == 16 && defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
#else /* AVX2's masked store is slow on AMD's processors */
    float lanes[LANES];
    store(lanes, v);
    copy_short(to, lanes, count);
#endif
}

/* v, but 0 wherever `gate` is not positive. A NaN leaves the gate open. */
INLINE vec gated(vec v, vec gate)
{
    return (vec)((mask)v & ~(mask)(gate <= 0));
}

INLINE vec choose(mask where, vec yes, vec no)
{
    return (vec)(((mask)yes & where) | ((mask)no & ~where));
}

INLINE float sum_lanes(vec v)
{
    quad parts[LANES / 4];
    memcpy(parts, &v, sizeof v);
    for (size_t i = 1; i < LANES / 4; i++)
        parts[0] += parts[i];
    return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

#endif
