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
    size_t taps = rf_window_rows(w) * w->size;
    size_t channel = at % w->channels, tap = at / w->channels % taps;
    size_t place = at / w->channels / taps;
    /* Above and left of the image these wrap round, to far outside it. */
    size_t y =
        place / w->out_width * w->stride + tap / w->size - rf_window_top(w);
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

/* What element `place` of a square counts for in a plane, and the reverse. */
static double share_in(const rf_transform *how, size_t plane, size_t place)
{
    return how->at[plane / 4][place / how->side] *
           how->at[plane % 4][place % how->side];
}

/* Finds that element for value `at` of a plane; false if it is padding. */
static bool tile_source(size_t *pixel, const rf_tiles *t,
                        const rf_transform *how, size_t at, size_t place)
{
    size_t tile = t->first + at / t->channels, margin = (how->side - 2) / 2,
           across = rf_ceil_div(t->width, 2),
           in_image = rf_tiles_in_image(t->height, t->width);
    size_t y = tile % in_image / across * 2 + place / how->side - margin,
           x = tile % across * 2 + place % how->side - margin;
    *pixel = ((tile / in_image * t->height + y) * t->width + x) * t->channels +
             at % t->channels;
    return y < t->height && x < t->width;
}

static void images_to_planes(float *planes, const float *images,
                             const rf_tiles *t, const rf_transform *how)
{
    size_t count = t->count * t->channels;
    for (size_t plane = 0; plane < RF_PLANES; plane++)
        for (size_t at = 0, pixel; at < count; at++) {
            double sum = 0;
            for (size_t place = 0; place < how->side * how->side; place++)
                if (tile_source(&pixel, t, how, at, place))
                    sum += share_in(how, plane, place) * images[pixel];
            planes[plane * rf_plane_pitch(count) + at] = (float)sum;
        }
}

static void windows_to_planes(float *planes, const float *images,
                              const rf_tiles *t)
{
    images_to_planes(planes, images, t, &rf_of_window);
}

static void blocks_to_planes(float *planes, const float *images,
                             const rf_tiles *t)
{
    images_to_planes(planes, images, t, &rf_of_block);
}

static float from_planes(const float *planes, size_t count,
                         const rf_transform *how, size_t place)
{
    double sum = 0;
    for (size_t plane = 0; plane < RF_PLANES; plane++)
        sum +=
            share_in(how, plane, place) * planes[plane * rf_plane_pitch(count)];
    return (float)sum;
}

static void planes_to_blocks(float *images, const float *planes,
                             const rf_tiles *t, bool accumulate)
{
    size_t count = t->count * t->channels;
    for (size_t at = 0, pixel; at < count; at++)
        for (size_t place = 0; place < 4; place++)
            if (tile_source(&pixel, t, &rf_of_block, at, place))
                images[pixel] =
                    (accumulate ? images[pixel] : 0) +
                    from_planes(planes + at, count, &rf_of_block, place);
}

static void taps_to_planes(float *planes, const float *taps, size_t count,
                           bool reversed)
{
    for (size_t plane = 0; plane < RF_PLANES; plane++)
        for (size_t at = 0; at < count; at++) {
            double sum = 0;
            for (size_t tap = 0; tap < RF_TAPS; tap++)
                sum += share_in(&rf_of_taps, plane, tap) *
                       taps[(reversed ? RF_TAPS - 1 - tap : tap) * count + at];
            planes[plane * rf_plane_pitch(count) + at] = (float)sum;
        }
}

static void planes_to_taps(float *taps, const float *planes, size_t count)
{
    for (size_t at = 0; at < RF_TAPS * count; at++)
        taps[at] +=
            from_planes(planes + at % count, count, &rf_of_taps, at / count);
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
            if (g->dgamma)
                g->dgamma[c] += (float)(g->dy[at] * z);
            if (g->dbeta)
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

static rf_norm pixel_of(const rf_norm *n, size_t pixel)
{
    size_t at = pixel * n->channels;
    return (rf_norm){.pixels = 1,
                     .channels = n->channels,
                     .groups = 1,
                     .x = n->x + at,
                     .gamma = n->gamma,
                     .beta = n->beta,
                     .y = n->y + at,
                     .moments = n->moments + 2 * pixel};
}

static void layernorm_forward(const rf_norm *n)
{
    for (size_t i = 0; i < n->pixels; i++) {
        rf_norm pixel = pixel_of(n, i);
        norm_forward(&pixel);
    }
}

static void layernorm_backward(const rf_norm_gradients *g, const rf_norm *n)
{
    rf_norm_gradients of_pixel = *g;
    for (size_t i = 0; i < n->pixels; i++) {
        rf_norm pixel = pixel_of(n, i);
        norm_backward(&of_pixel, &pixel);
        of_pixel.dy += n->channels;
        of_pixel.dx += n->channels;
    }
}

static double gelu_tanh(double x)
{
    return tanh(sqrt(2 / M_PI) * (x + RF_GELU_CUBIC * x * x * x));
}

static void gelu_forward(float *y, const float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        y[i] = (float)(x[i] * (1 + gelu_tanh(x[i])) / 2);
}

static void gelu_backward(float *dx, const float *dy, const float *x,
                          size_t count, bool accumulate)
{
    for (size_t i = 0; i < count; i++) {
        double t = gelu_tanh(x[i]),
               inner = sqrt(2 / M_PI) * (1 + 3 * RF_GELU_CUBIC * x[i] * x[i]);
        double slope = (1 + t + x[i] * (1 - t * t) * inner) / 2;
        dx[i] = (float)(slope * dy[i] + (accumulate ? dx[i] : 0));
    }
}

static void softmax_forward(const rf_softmax *s)
{
    for (size_t i = 0; i < s->rows; i++) {
        float *row = s->weights + i * s->cols;
        size_t seen = s->cols - s->rows + i + 1;
        double most = row[0], total = 0;
        for (size_t j = 0; j < seen; j++)
            most =
                row[j] > most ? row[j] : most; /* fmax crashes GCC 12 on Arm */
        for (size_t j = 0; j < seen; j++)
            total += exp(s->scale * (row[j] - most));
        for (size_t j = 0; j < s->cols; j++)
            row[j] =
                j < seen ? (float)(exp(s->scale * (row[j] - most)) / total) : 0;
    }
}

static void softmax_backward(float *gradient, const rf_softmax *s)
{
    for (size_t i = 0; i < s->rows; i++, gradient += s->cols) {
        const float *row = s->weights + i * s->cols;
        double mean = 0;
        for (size_t j = 0; j < s->cols; j++)
            mean += (double)row[j] * gradient[j];
        for (size_t j = 0; j < s->cols; j++)
            gradient[j] = (float)((gradient[j] - mean) * row[j] * s->scale);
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
    .windows_to_planes = windows_to_planes,
    .blocks_to_planes = blocks_to_planes,
    .planes_to_blocks = planes_to_blocks,
    .taps_to_planes = taps_to_planes,
    .planes_to_taps = planes_to_taps,
    .norm_forward = norm_forward,
    .norm_backward = norm_backward,
    .layernorm_forward = layernorm_forward,
    .layernorm_backward = layernorm_backward,
    .gelu_forward = gelu_forward,
    .gelu_backward = gelu_backward,
    .softmax_forward = softmax_forward,
    .softmax_backward = softmax_backward,
    .sum_squares = rf_sum_squares,
    .descend = descend,
};
