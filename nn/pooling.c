/* Max, average and global pooling. Channels are innermost, so the compiler
 * vectorises these loops as they stand. */
#include <math.h>
#include <string.h>

#include "core/memory.h"
#include "nn/pass.h"

/* The part of one output's window that lies inside the image. */
typedef struct {
    size_t corner;       /* in floats, from the start of the micro-batch */
    size_t width, count; /* in pixels */
    float share;         /* of each pixel in an average */
} region;

static region region_of(const rf_step *s, size_t output)
{
    const rf_window *w = &s->window;
    size_t pixels = rf_extent_pixels(s->in);
    if (s->node->op == RF_OP_GLOBALPOOL)
        return (region){output * pixels * w->channels, w->width, pixels,
                        1 / (float)pixels};

    size_t sample = output / rf_extent_pixels(s->out);
    size_t y = output / w->out_width % w->out_height * w->stride,
           x = output % w->out_width * w->stride;
    size_t rows = rf_window_rows(w), above = rf_window_top(w);
    size_t top = rf_max(y, above) - above,
           left = rf_max(x, w->padding) - w->padding;
    size_t height = rf_min(y + rows - above, w->height) - top;
    size_t width = rf_min(x + w->size - w->padding, w->width) - left;
    return (region){(sample * pixels + top * w->width + left) * w->channels,
                    width, width * height, 1 / (float)(rows * w->size)};
}

static size_t pixel_of(const rf_step *s, region r, size_t i)
{
    return r.corner +
           (i / r.width * s->in.width + i % r.width) * s->in.channels;
}

void rf_pooling_forward(const rf_pass *pass, const rf_step *s)
{
    size_t channels = s->in.channels,
           outputs = pass->samples * rf_extent_pixels(s->out);
    bool maximum = rf_op_is_maxpool(s->node->op);
    float *restrict y = rf_pass_buffer(pass, s->y);
    for (size_t output = 0; output < outputs; output++, y += channels) {
        region r = region_of(s, output);
        for (size_t c = 0; c < channels; c++)
            y[c] = maximum ? -INFINITY : 0;
        for (size_t i = 0; i < r.count; i++) {
            const float *x = rf_pass_buffer(pass, s->x) + pixel_of(s, r, i);
            if (maximum) /* a NaN wins, so that it is noticed */
                for (size_t c = 0; c < channels; c++)
                    y[c] = ((x[c] > y[c]) | (x[c] != x[c])) ? x[c] : y[c];
            else
                for (size_t c = 0; c < channels; c++)
                    y[c] += r.share * x[c];
        }
    }
}

/* As in PyTorch, the first of equal maxima gets the gradient. */
static void route_to_maxima(float *dx, const float *x, const float *dy,
                            const rf_step *s, region r)
{
    enum { STRIP = 64 };
    for (size_t first = 0; first < s->in.channels; first += STRIP) {
        size_t count = rf_min(STRIP, s->in.channels - first);
        float best[STRIP];
        uint32_t winner[STRIP] = {0}; /* in floats from the corner */
        memcpy(best, x + r.corner + first, count * sizeof *best);
        for (size_t i = 1; i < r.count; i++) {
            size_t at = pixel_of(s, r, i);
            for (size_t c = 0; c < count; c++) {
                float value = x[at + first + c];
                winner[c] =
                    value > best[c] ? (uint32_t)(at - r.corner) : winner[c];
                best[c] = value > best[c] ? value : best[c];
            }
        }
        for (size_t c = 0; c < count; c++)
            dx[r.corner + winner[c] + first + c] += dy[first + c];
    }
}

static void spread(float *restrict dx, const float *dy, const rf_step *s,
                   region r)
{
    for (size_t i = 0; i < r.count; i++) {
        float *pixel = dx + pixel_of(s, r, i);
        for (size_t c = 0; c < s->in.channels; c++)
            pixel[c] += r.share * dy[c];
    }
}

void rf_pooling_backward(const rf_pass *pass, const rf_step *s)
{
    size_t outputs = pass->samples * rf_extent_pixels(s->out);
    const float *dy = rf_pass_buffer(pass, s->dy);
    float *dx = rf_pass_buffer(pass, s->dx.buffer);
    if (!s->dx.accumulate)
        memset(dx, 0, pass->samples * rf_extent_values(s->in) * sizeof *dx);
    for (size_t output = 0; output < outputs; output++, dy += s->in.channels)
        if (rf_op_is_maxpool(s->node->op))
            route_to_maxima(dx, rf_pass_buffer(pass, s->x), dy, s,
                            region_of(s, output));
        else
            spread(dx, dy, s, region_of(s, output));
}
