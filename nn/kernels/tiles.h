/* Winograd's F(2 x 2, 3 x 3), as Lavin and Gray (2016) apply it. A 2 x 2 block
 * of a convolution's output is
 *
 *   A^T [ (G g G^T) . (B^T d B) ] A
 *
 * of the 3 x 3 taps g and the 4 x 4 window d around the block: 16 products in
 * place of 36. Each of the 16 places gets a plane, a matrix with a row for each
 * tile, so that the sum over channels is a matrix product for each plane. */
#ifndef RF_NN_KERNELS_TILES_H
#define RF_NN_KERNELS_TILES_H

#include "core/memory.h"

#define RF_PLANES ((size_t)16)
#define RF_TAPS ((size_t)9)

/* One of B^T, A and G. The way back applies its transpose. */
typedef struct {
    size_t side; /* its columns; it has 4 rows */
    float at[4][4];
} rf_transform;

static const rf_transform rf_of_window = {
    4, {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
static const rf_transform rf_of_block = {2, {{1, 0}, {1, 1}, {1, -1}, {0, -1}}};
static const rf_transform rf_of_taps = {
    3, {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}}};

/* A run of the tiles that cover some images (height, width, channels), counted
 * row by row and image by image. Pixels outside an image are 0. */
typedef struct {
    size_t height, width, channels;
    size_t first, count;
} rf_tiles;

static inline size_t rf_tiles_in_image(size_t height, size_t width)
{
    return rf_ceil_div(height, 2) * rf_ceil_div(width, 2);
}

/* From one plane of `values` to the next. That is an odd number of cache lines,
 * so that planes do not evict each other, and leaves kernels a line to overrun.
 */
static inline size_t rf_plane_pitch(size_t values)
{
    return rf_round_up(values, 32) + 16;
}

#endif
