/* The loops that training spends its time in. Activations are NHWC, and
 * matrices row-major. No kernel allocates or fails.
 *
 * reference.c holds their plain twins. The fast ones are written once, in GCC's
 * vector extensions, and compiled for each instruction set. */
#ifndef RF_NN_KERNELS_KERNELS_H
#define RF_NN_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>

#include "nn/kernels/tiles.h"

/* Floats after the end of a patch matrix or a padded image that kernels may
 * read and overwrite, which saves them masking short rows. */
#define RF_SLACK 16

/* Floats of 64-byte-aligned workspace that `gemm` needs. */
#define RF_GEMM_WORKSPACE ((size_t)32 * 1024)

/* c (m, n) = op(a) (m, k) op(b) (k, n), or c plus that. All are contiguous. */
typedef struct {
    float *c;
    const float *a, *b;
    size_t m, n, k;
    bool transpose_a, transpose_b, accumulate;
} rf_gemm;

/* A window that slides over an image (height, width, channels). Its
 * patch matrix is (out_height, out_width, rows, size, channels). */
typedef struct {
    size_t height, width, channels;
    size_t size, stride, padding;
    size_t out_height, out_width;
    bool flat; /* one row high, over an image that is too; otherwise square */
} rf_window;

static inline size_t rf_window_rows(const rf_window *w)
{
    return w->flat ? 1 : w->size;
}

/* The rows of padding above the image, and below. */
static inline size_t rf_window_top(const rf_window *w)
{
    return w->flat ? 0 : w->padding;
}

/* The floats in a window's padded image. */
static inline size_t rf_window_padded(const rf_window *w)
{
    return (w->height + 2 * rf_window_top(w)) * (w->width + 2 * w->padding) *
           w->channels;
}

/* The floats in its patch matrix. */
static inline size_t rf_window_patches(const rf_window *w)
{
    return w->out_height * w->out_width * rf_window_rows(w) * w->size *
           w->channels;
}

#define RF_GELU_CUBIC 0.044715
#define RF_NORM_EPSILON 1e-5

/* Floats of scratch that the norm kernels need for each channel. */
#define RF_NORM_SCRATCH 6

/* GroupNorm of one sample (pixels, channels), with what usually follows it:
 * y = relu(gamma (x - mean) / deviation + beta + residual). */
typedef struct {
    size_t pixels, channels, groups;
    bool relu;
    const float *x, *gamma, *beta;
    const float *residual; /* or NULL */
    float *y;
    float *moments; /* (groups, 2): the mean and 1 / deviation */
    float *scratch;
} rf_norm;

typedef struct {
    float *dy;       /* left as the gradient before the ReLU: the residual's */
    float *dx;       /* may be dy */
    bool accumulate; /* add to dx */
    float *dgamma, *dbeta; /* added to; NULL if not wanted */
} rf_norm_gradients;

/* The last `rows` rows of a square of attention scores that is `cols` wide. A
 * row sees the columns up to its own, so the last sees them all. */
typedef struct {
    float *weights; /* (rows, cols) */
    size_t rows, cols;
    float scale; /* positive */
} rf_softmax;

typedef struct {
    const char *name;
    void (*gemm)(const rf_gemm *g, float *workspace);

    /* im2col of one image. `padded` is scratch. */
    void (*unfold)(float *patches, const float *image, const rf_window *w,
                   float *padded);

    /* Its transpose, col2im: each pixel is the sum of its places in patches. */
    void (*fold)(float *image, const float *patches, const rf_window *w,
                 bool accumulate);

    /* Winograd's transforms. Planes are (count, channels) of tiles, and images
     * need slack. */
    void (*windows_to_planes)(float *planes, const float *images,
                              const rf_tiles *t);
    void (*blocks_to_planes)(float *planes, const float *images,
                             const rf_tiles *t);
    void (*planes_to_blocks)(float *images, const float *planes,
                             const rf_tiles *t, bool accumulate);

    /* The same of taps (9, count), to which the second adds. */
    void (*taps_to_planes)(float *planes, const float *taps, size_t count,
                           bool reversed);
    void (*planes_to_taps)(float *taps, const float *planes, size_t count);

    void (*norm_forward)(const rf_norm *n);
    void (*norm_backward)(const rf_norm_gradients *g, const rf_norm *n);

    /* LayerNorm, in which each pixel is a group: `moments` is (pixels, 2). It
     * has no ReLU or residual, and needs no scratch. */
    void (*layernorm_forward)(const rf_norm *n);
    void (*layernorm_backward)(const rf_norm_gradients *g, const rf_norm *n);

    void (*gelu_forward)(float *y, const float *x, size_t count);
    void (*gelu_backward)(float *dx, const float *dy, const float *x,
                          size_t count, bool accumulate);

    /* Replaces scores by the softmax of `scale` times those that their row
     * sees, and the rest by 0. */
    void (*softmax_forward)(const rf_softmax *s);

    /* Replaces the gradient of those weights by that of the scores. */
    void (*softmax_backward)(float *gradient, const rf_softmax *s);

    /* In float over short runs and in double across them. */
    double (*sum_squares)(const float *values, size_t count);

    /* velocity = momentum velocity + scale gradient; weights -= rate velocity;
     * gradient = 0. */
    void (*descend)(float *weights, float *velocity, float *gradient,
                    size_t count, float scale, float momentum, float rate);
} rf_kernels;

extern const rf_kernels rf_kernels_reference;

/* The vector kernels that this processor can run, fastest first, and then
 * NULL. There is always one. */
const rf_kernels *rf_kernels_available(size_t index);

#endif
