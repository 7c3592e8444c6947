// runtime/cpu/kernels/winograd.h: what the directions of Winograd's convolution share.
//
// The output is cut into tiles of 4 by 4 pixels (not the tiles of gemm.h). The 6 by 6 inputs under a tile are
// transformed into values at 36 points; see winograd_transforms.h. So a block of tiles gives one matrix [tiles,
// channels] for each point, and the sum over channels, or for dw over tiles, is then 36 matrix products.
#pragma once

#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/kernels/winograd_transforms.h"

#define winograd_transform_inputs FOR_THIS_SET(winograd_transform_inputs)

_Static_assert((int)WINOGRAD_FEWEST_CHANNELS >= VECTOR_FLOATS, "the channels must fill a vector");

// Images under a grid of tiles, whose first tile starts `above` pixels above them and `before` pixels to their left.
typedef struct Tiled {
    float *data;
    int64_t height, width, pixel_stride;
    int64_t above, before;
    int64_t tiles_down, tiles_across;
    float *outside; // stands in for each pixel outside the images: zeros to read, or a place for unwanted writes
} Tiled;

static inline int64_t tiles_along(int64_t length) { return divide_up(length, TILE_SIDE); }

// Lists the side * side pixels from a tile's top left corner on. Tiles are numbered through the batch.
ALWAYS_INLINE void find_pixels(const Tiled *images, int64_t tile, int side, float **pixels) {
    const int64_t height = images->height, width = images->width, pixel_stride = images->pixel_stride;
    int64_t tile_row = tile / images->tiles_across, image = tile_row / images->tiles_down;
    int64_t top = tile_row % images->tiles_down * TILE_SIDE - images->above;
    int64_t left = tile % images->tiles_across * TILE_SIDE - images->before;
    float *data = images->data, *outside = images->outside;
    for (int64_t down = 0, row = top; down < side; down++, row++) {
        int64_t at = ((image * height + row) * width + left) * pixel_stride;
        // As unsigned, a negative column is too large, so one comparison below tests all four edges.
        uint64_t columns = row >= 0 && row < height ? (uint64_t)width : 0;
        UNROLL_FULLY
        for (int i = 0; i < side; i++)
            *pixels++ = (uint64_t)(left + i) < columns ? data + at + i * pixel_stride : outside;
    }
}

// A matrix for each point, with a row for each tile of a block.
typedef struct Points {
    float *data;
    int64_t point_stride, tile_stride;
} Points;

// Transforms the first `channels` channels of the inputs under those tiles. `images->outside` must hold zeros.
void winograd_transform_inputs(const Tiled *images, int64_t channels, int64_t first_tile, int64_t tiles, Points points);
