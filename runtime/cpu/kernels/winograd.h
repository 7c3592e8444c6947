// runtime/cpu/kernels/winograd.h: what the directions of Winograd's convolution share.
//
// The output is cut into tiles of 4 by 4 pixels (not the tiles of gemm.h). The 6 by 6 inputs under a tile are
// transformed into values at 36 points; see winograd_transforms.h. So a block of tiles gives one matrix [tiles,
// channels] for each point, and the sum over channels, or for dw over tiles, is then 36 matrix products.
//
// In a volume, a tile sums over the inputs of several consecutive tiles. Those are consecutive rows of the matrix, so
// the products just read longer rows that overlap.
#pragma once

#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/winograd_transforms.h"

#define winograd_transform_inputs FOR_THIS_SET(winograd_transform_inputs)

_Static_assert((int)WINOGRAD_FEWEST_CHANNELS >= VECTOR_FLOATS, "the channels must fill a vector");

// Images under a grid of tiles, whose first tile starts `ahead` planes before them, `above` pixels above them and
// `before` pixels to their left.
typedef struct Tiled {
    float *data;
    int64_t planes, height, width, pixel_stride;
    int64_t ahead, above, before;
    WinogradTiling tiling;
    float *outside; // stands in for each pixel outside the images: zeros to read, or a place for unwanted writes
} Tiled;

// The images of x or of y, without their memory, under the tiles of the convolution's direction.
static inline Tiled tiled_images(const Conv *conv, bool is_x) {
    const WindowAxis *axes = conv->params->window.axes;
    const bool is_for_dx = conv->direction == CONV_INPUT_GRADIENT, is_padded = is_x != is_for_dx;
    return (Tiled){.planes = is_x ? axes[0].input : axes[0].output,
                   .height = is_x ? axes[1].input : axes[1].output,
                   .width = is_x ? axes[2].input : axes[2].output,
                   .pixel_stride = is_x ? conv->params->channels : conv->params->filters,
                   .ahead = is_padded ? winograd_padding(&axes[0], is_for_dx) : 0,
                   .above = is_padded ? winograd_padding(&axes[1], is_for_dx) : 0,
                   .before = is_padded ? winograd_padding(&axes[2], is_for_dx) : 0,
                   .tiling = winograd_tiling(&conv->params->window, is_for_dx)};
}

// Lists the side * side pixels from a tile's top left corner on. Tiles are numbered through the batch.
ALWAYS_INLINE void find_pixels(const Tiled *images, int64_t tile, int side, float **pixels) {
    const int64_t height = images->height, width = images->width, pixel_stride = images->pixel_stride;
    const WinogradTiling *tiling = &images->tiling;
    int64_t stack = tile / tiling->stack, tile_row = stack / tiling->across;
    int64_t plane = tile % tiling->stack - images->ahead, image = tile_row / tiling->down * images->planes + plane;
    int64_t top = tile_row % tiling->down * TILE_SIDE - images->above;
    int64_t left = stack % tiling->across * TILE_SIDE - images->before;
    const int64_t rows = plane >= 0 && plane < images->planes ? height : 0;
    float *data = images->data, *outside = images->outside;
    for (int64_t down = 0, row = top; down < side; down++, row++) {
        int64_t at = ((image * height + row) * width + left) * pixel_stride;
        // As unsigned, a negative column is too large, so one comparison below tests all the edges.
        uint64_t columns = row >= 0 && row < rows ? (uint64_t)width : 0;
        UNROLL_FULLY
        for (int i = 0; i < side; i++)
            *pixels++ = (uint64_t)(left + i) < columns ? data + at + i * pixel_stride : outside;
    }
}

// The whole rows of pixels under those tiles, where a square has that side. It gives none where most of them would
// belong to other tiles, as in a volume or a very wide image.
static inline Upcoming rows_under(const Tiled *images, int64_t first_tile, int64_t tiles, int side) {
    const WinogradTiling *tiling = &images->tiling;
    const int64_t end_tile = min64(first_tile + tiles, tiling->tiles);
    if (end_tile <= first_tile || tiling->stack > 1 || images->planes > 1 || tiling->across > 2 * tiles)
        return (Upcoming){0};
    int64_t bounds[2]; // in rows of the whole batch
    for (int i = 0; i < 2; i++) {
        const int64_t tile_row = (i ? end_tile - 1 : first_tile) / tiling->across;
        const int64_t row = tile_row % tiling->down * TILE_SIDE - images->above + i * side;
        bounds[i] = tile_row / tiling->down * images->height + min64(max64(row, 0), images->height);
    }
    const int64_t row_floats = images->width * images->pixel_stride;
    return (Upcoming){images->data + bounds[0] * row_floats, (bounds[1] - bounds[0]) * row_floats};
}

// The 36 products of a block share the prefetching of two images' rows.
static inline Upcoming share_of_point(const Upcoming rows[2], int64_t point) {
    const int64_t all = rows[0].count + rows[1].count;
    const int64_t first_points = all ? POINTS * rows[0].count / all : 0;
    if (point < first_points) return upcoming_part(rows[0], point, first_points);
    return upcoming_part(rows[1], point - first_points, POINTS - first_points);
}

// A matrix for each point, with a row for each tile of a block.
typedef struct Points {
    float *data;
    int64_t point_stride, tile_stride;
} Points;

// A vector of each point of a tile, or of each of its pixels.
ALWAYS_INLINE Square points_at(Points points, int64_t offset) {
    return with_prefetch(strided_square(SPAN, points.data + offset, points.point_stride), 2 * LINE_FLOATS);
}

ALWAYS_INLINE Square pixels_at(const Tiled *images, int side, float *const *pixels, int64_t channel) {
    const int64_t to_next_tile = images->tiling.stack > 1 ? images->height * images->width : TILE_SIDE;
    return with_prefetch(scattered_square(side, pixels, channel), to_next_tile * images->pixel_stride);
}

// Transforms the first `channels` channels of the inputs under those tiles. `images->outside` must hold zeros.
void winograd_transform_inputs(const Tiled *images, int64_t channels, int64_t first_tile, int64_t tiles, Points points);
