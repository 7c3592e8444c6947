// Direct convolution as products whose left factor is read straight from the image. The host also defines TILE, and
// HAS_WHOLE_FOURS where a group's channels are a multiple of four.
#include "runtime/gpu/kernels/conv.cl"
#include "runtime/gpu/kernels/tile.cl"

#define SHARED_FLOATS TILE_SHARED_FLOATS

// For y and dx a line is a pixel, and the depth runs along its patch. For dw it is the other way round.
typedef struct Patches {
    const ConvArguments *a;
    GLOBAL const float *source;
    long group, first_pixel, end_pixel, first_element;
    bool along_depth;
} Patches;

FUNCTION Four load_elements(const Patches *patches, long pixel, long element, long count) {
    const ConvArguments *a = patches->a;
    long tap = element, channel = take_digit(&tap, a->source_channels);
    long offset = tap_offset(a, pixel, patches->group, tap);
    bool exists = pixel < patches->end_pixel && tap < a->window.taps && offset != NO_PIXEL;
    return load_four(patches->source + offset + channel, 1, exists ? count : 0);
}

FUNCTION Four fetch_patches(const Patches *patches, long first) {
    long line = fetched_line(patches->along_depth), depth = first + fetched_depth(patches->along_depth);
    long pixel = patches->first_pixel + (patches->along_depth ? line : depth);
    long element = patches->first_element + (patches->along_depth ? depth : line);
    if (HAS_WHOLE_FOURS) return load_elements(patches, pixel, element, 4);
    Four four;
    UNROLL for (int i = 0; i < 4; i++) four.at[i] = load_elements(patches, pixel, element + i, 1).at[0];
    return four;
}

#define Left Patches
#define fetch_left fetch_patches
#include "runtime/gpu/kernels/chains.cl"

FUNCTION void convolve(const ConvArguments a, LOCAL float *shared, GLOBAL const float *source,
                       GLOBAL const float *weights, GLOBAL float *result) {
    TilePlace tile = own_tile(a.tiles);
    long column = tile.matrix * a.result_channels.value + tile.column, columns = a.result_channels.value - tile.column;
    Patches left = {&a, source, tile.matrix, tile.row, a.pixels, 0, true};
    Factor right = factor_of(weights + column, columns, 1, patch_length(&a), result_pixel_floats(&a), false);
    Sums sums = multiply_tile(&left, &right, shared);
    store_tile(&sums, result + tile.row * result_pixel_floats(&a) + column, result_pixel_floats(&a), 1,
               a.pixels - tile.row, columns);
}

// `blocks` is [block, element, all filters].
FUNCTION void weight_blocks(const ConvArguments a, LOCAL float *shared, GLOBAL const float *x, GLOBAL const float *dy,
                            GLOBAL float *blocks) {
    TilePlace tile = own_tile(a.tiles);
    long block = tile.matrix, group = take_digit(&block, a.groups), width = result_pixel_floats(&a);
    long column = group * a.result_channels.value + tile.column, columns = a.result_channels.value - tile.column;
    long first = first_pixel_of(&a, block), end = least(first + CONV_BLOCK_PIXELS, a.pixels);
    Patches left = {&a, x, group, first, end, tile.row, false};
    Factor right = factor_of(dy + first * width + column, columns, 1, end - first, width, false);
    Sums sums = multiply_tile(&left, &right, shared);
    store_tile(&sums, blocks + (block * patch_length(&a) + tile.row) * width + column, width, 1,
               patch_length(&a) - tile.row, columns);
}
