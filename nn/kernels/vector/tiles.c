/* Winograd's transforms, a vector of channels at a time. They read whole
 * vectors past the end of an image, and write them past the end of a plane. */
#include "nn/kernels/vector/vector.h"

typedef vec square[4][4];

/* out = (t in)^T, or with `back` (t^T in)^T; done twice, it transforms both
 * sides. Every coefficient is a constant here, and the zeros cost nothing. */
INLINE void apply_once(square out, square in, const rf_transform *t, bool back,
                       size_t cols)
{
    size_t rows = back ? t->side : 4, inner = back ? 4 : t->side;
    EACH (i, rows)
        EACH (j, cols) {
            bool begun = false;
            EACH (p, inner) {
                float by = back ? t->at[p][i] : t->at[i][p];
                if (by != 0 && begun)
                    out[j][i] += by * in[p][j];
                else if (by != 0)
                    out[j][i] = by * in[p][j];
                begun |= by != 0;
            }
        }
}

INLINE void to_planes(float *planes, size_t pitch, square in,
                      const rf_transform *t)
{
    square half = {0}, out = {0};
    apply_once(half, in, t, false, t->side);
    apply_once(out, half, t, false, 4);
    EACH (i, 4)
        EACH (j, 4)
            store(planes + (4 * i + j) * pitch, out[i][j]);
}

INLINE void from_planes(square out, const float *planes, size_t pitch,
                        const rf_transform *t)
{
    square in, half = {0};
    EACH (i, 4)
        EACH (j, 4)
            in[i][j] = load(planes + (4 * i + j) * pitch);
    apply_once(half, in, t, true, 4);
    apply_once(out, half, t, true, t->side);
}

/* ---- Images -------------------------------------------------------------- */

/* A tile's block. */
typedef struct {
    size_t y, x;
    size_t at; /* in floats from the first image */
} corner;

static corner first_corner(const rf_tiles *t)
{
    size_t across = rf_ceil_div(t->width, 2), down = rf_ceil_div(t->height, 2);
    size_t y = t->first / across % down * 2, x = t->first % across * 2,
           image = t->first / across / down;
    return (corner){y, x,
                    ((image * t->height + y) * t->width + x) * t->channels};
}

INLINE corner next_corner(corner c, const rf_tiles *t)
{
    if (c.x + 2 < t->width)
        return (corner){c.y, c.x + 2, c.at + 2 * t->channels};
    size_t rows = rf_min(2, t->height - c.y);
    return (corner){c.y + rows < t->height ? c.y + rows : 0, 0,
                    c.at + (rows * t->width - c.x) * t->channels};
}

/* Above and left of the image these sums wrap round, to far outside it. */
INLINE bool is_inside(corner c, size_t i, size_t j, const rf_tiles *t)
{
    return c.y + i < t->height && c.x + j < t->width;
}

INLINE void read_tile(float *planes, size_t pitch, const float *images,
                      corner c, const rf_tiles *t, const rf_transform *how,
                      bool whole)
{
    size_t margin = (how->side - 2) / 2;
    for (size_t channel = 0; channel < t->channels; channel += LANES) {
        square in;
        EACH (i, how->side)
            EACH (j, how->side) {
                size_t pixel = (i - margin) * t->width + j - margin;
                in[i][j] =
                    whole || is_inside(c, i - margin, j - margin, t)
                        ? load(images + (c.at + pixel * t->channels + channel))
                        : (vec){0};
            }
        to_planes(planes + channel, pitch, in, how);
    }
}

INLINE void read_tiles(float *planes, const float *images, rf_tiles t,
                       const rf_transform *how)
{
    size_t pitch = rf_plane_pitch(t.count * t.channels),
           margin = (how->side - 2) / 2;
    corner c = first_corner(&t);
    for (size_t left = t.count; left > 0; left--, planes += t.channels) {
        if (is_inside(c, -margin, -margin, &t) &&
            is_inside(c, 1 + margin, 1 + margin, &t))
            read_tile(planes, pitch, images, c, &t, how, true);
        else
            read_tile(planes, pitch, images, c, &t, how, false);
        c = next_corner(c, &t);
    }
}

void RF_FOR_ISA(rf_windows_to_planes)(float *planes, const float *images,
                                      const rf_tiles *t)
{
    read_tiles(planes, images, *t, &rf_of_window);
}

void RF_FOR_ISA(rf_blocks_to_planes)(float *planes, const float *images,
                                     const rf_tiles *t)
{
    read_tiles(planes, images, *t, &rf_of_block);
}

void RF_FOR_ISA(rf_planes_to_blocks)(float *images, const float *planes,
                                     const rf_tiles *shared, bool accumulate)
{
    const rf_tiles t = *shared;
    size_t pitch = rf_plane_pitch(t.count * t.channels);
    corner c = first_corner(&t);
    for (size_t left = t.count; left > 0; left--, planes += t.channels) {
        for (size_t channel = 0; channel < t.channels; channel += LANES) {
            size_t lanes = rf_min(LANES, t.channels - channel);
            square out = {0};
            from_planes(out, planes + channel, pitch, &rf_of_block);
            EACH (i, 2)
                EACH (j, 2) {
                    if (!is_inside(c, i, j, &t))
                        continue;
                    float *to = images + c.at + channel +
                                (i * t.width + j) * t.channels;
                    if (accumulate)
                        out[i][j] += load(to);
                    store_some(to, out[i][j], lanes);
                }
        }
        c = next_corner(c, &t);
    }
}

/* ---- Weights ------------------------------------------------------------- */

void RF_FOR_ISA(rf_taps_to_planes)(float *planes, const float *taps,
                                   size_t count, bool reversed)
{
    const float *first = reversed ? taps + (RF_TAPS - 1) * count : taps;
    ptrdiff_t step = reversed ? -(ptrdiff_t)count : (ptrdiff_t)count;
    for (size_t at = 0; at < count; at += LANES) {
        square in;
        EACH (i, 3)
            EACH (j, 3)
                in[i][j] = load_some(first + at + (ptrdiff_t)(3 * i + j) * step,
                                     rf_min(LANES, count - at));
        to_planes(planes + at, rf_plane_pitch(count), in, &rf_of_taps);
    }
}

void RF_FOR_ISA(rf_planes_to_taps)(float *taps, const float *planes,
                                   size_t count)
{
    for (size_t at = 0; at < count; at += LANES) {
        size_t lanes = rf_min(LANES, count - at);
        square out = {0};
        from_planes(out, planes + at, rf_plane_pitch(count), &rf_of_taps);
        EACH (i, 3)
            EACH (j, 3) {
                float *to = taps + (3 * i + j) * count + at;
                store_some(to, load_some(to, lanes) + out[i][j], lanes);
            }
    }
}
