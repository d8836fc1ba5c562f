/* Each kernel as its formula reads, summed in double. */
#include <math.h>

#include "core/tensor.h"
#include "nn/kernels/kernels.h"

static void gemm(const rf_gemm *g, float *workspace)
{
    for (size_t i = 0; i < g->m; i++)
        for (size_t j = 0; j < g->n; j++) {
            double sum = g->accumulate ? g->c[i * g->n + j] : 0;
            for (size_t p = 0; p < g->k; p++)
                sum +=
                    (double)g->a[g->transpose_a ? p * g->m + i : i * g->k + p] *
                    g->b[g->transpose_b ? j * g->k + p : p * g->n + j];
            g->c[i * g->n + j] = (float)sum;
        }
}

/* Finds where element `at` of the patch matrix comes from in the image;
 * false if it is padding. */
static bool source_of(size_t *pixel, const rf_window *w, size_t at)
{
    size_t channel = at % w->channels,
           tap = at / w->channels % (w->size * w->size);
    size_t place = at / w->channels / (w->size * w->size);
    /* Above and left of the image these wrap round, to far outside it. */
    size_t y = place / w->out_width * w->stride + tap / w->size - w->padding;
    size_t x = place % w->out_width * w->stride + tap % w->size - w->padding;
    *pixel = (y * w->width + x) * w->channels + channel;
    return y < w->height && x < w->width;
}

static void unfold(float *patches, const float *image, const rf_window *w,
                   float *padded)
{
    for (size_t at = 0, pixel; at < rf_window_patches(w); at++)
        patches[at] = source_of(&pixel, w, at) ? image[pixel] : 0;
}

static void fold(float *image, const float *patches, const rf_window *w,
                 bool accumulate)
{
    for (size_t i = 0; !accumulate && i < w->height * w->width * w->channels;
         i++)
        image[i] = 0;
    for (size_t at = 0, pixel; at < rf_window_patches(w); at++)
        if (source_of(&pixel, w, at))
            image[pixel] += patches[at];
}

/* The place in the sample of a group's i-th element. */
static size_t member(const rf_norm *n, size_t group, size_t i)
{
    size_t width = n->channels / n->groups;
    return i / width * n->channels + group * width + i % width;
}

static double normalized(const rf_norm *n, size_t group, size_t at)
{
    return ((double)n->x[at] - n->moments[2 * group]) *
           n->moments[2 * group + 1];
}

static void norm_forward(const rf_norm *n)
{
    size_t size = n->pixels * n->channels / n->groups;
    for (size_t group = 0; group < n->groups; group++) {
        double mean = 0, variance = 0;
        for (size_t i = 0; i < size; i++)
            mean += n->x[member(n, group, i)] / (double)size;
        for (size_t i = 0; i < size; i++)
            variance += pow(n->x[member(n, group, i)] - mean, 2) / (double)size;
        n->moments[2 * group] = (float)mean;
        n->moments[2 * group + 1] =
            (float)(1 / sqrt(variance + RF_NORM_EPSILON));

        for (size_t i = 0; i < size; i++) {
            size_t at = member(n, group, i), c = at % n->channels;
            double y = n->gamma[c] * normalized(n, group, at) + n->beta[c] +
                       (n->residual ? n->residual[at] : 0);
            n->y[at] = n->relu && y < 0 ? 0 : (float)y;
        }
    }
}

/* With z the normalised input and h = gamma dy, over a group,
 * dx = (h - mean(h) - z mean(h z)) / deviation. */
static void norm_backward(const rf_norm_gradients *g, const rf_norm *n)
{
    size_t size = n->pixels * n->channels / n->groups;
    for (size_t group = 0; group < n->groups; group++) {
        double mean_h = 0, mean_hz = 0;
        for (size_t i = 0; i < size; i++) {
            size_t at = member(n, group, i), c = at % n->channels;
            if (n->relu && n->y[at] <= 0)
                g->dy[at] = 0;
            double z = normalized(n, group, at),
                   h = (double)n->gamma[c] * g->dy[at];
            g->dgamma[c] += (float)(g->dy[at] * z);
            g->dbeta[c] += g->dy[at];
            mean_h += h / (double)size;
            mean_hz += h * z / (double)size;
        }
        for (size_t i = 0; i < size; i++) {
            size_t at = member(n, group, i);
            double h = (double)n->gamma[at % n->channels] * g->dy[at];
            double dx = (h - mean_h - normalized(n, group, at) * mean_hz) *
                        n->moments[2 * group + 1];
            g->dx[at] = (float)(dx + (g->accumulate ? g->dx[at] : 0));
        }
    }
}

static void descend(float *weights, float *velocity, float *gradient,
                    size_t count, float scale, float momentum, float rate)
{
    for (size_t i = 0; i < count; i++) {
        velocity[i] = momentum * velocity[i] + scale * gradient[i];
        weights[i] -= rate * velocity[i];
        gradient[i] = 0;
    }
}

const rf_kernels rf_kernels_reference = {
    .name = "reference",
    .gemm = gemm,
    .unfold = unfold,
    .fold = fold,
    .norm_forward = norm_forward,
    .norm_backward = norm_backward,
    .sum_squares = rf_sum_squares,
    .descend = descend,
};
