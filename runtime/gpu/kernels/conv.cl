// Direct convolution. A patch is all that the window covers for one pixel: its elements run through the taps, and
// within each tap through the channels of a group. The host defines IS_INPUT_GRADIENT.
//
// y and dx are products of patches and weights, which are first copied to [element, all result channels].
// dw is a product of patches and dy for each block of pixels, and the blocks are then added in order.
#include "runtime/gpu/kernels/window.cl"
#include "runtime/kernels/conv.h"

FUNCTION long patch_length(const ConvArguments *a) { return a->window.taps * a->source_channels.value; }
FUNCTION long result_pixel_floats(const ConvArguments *a) { return a->groups.value * a->result_channels.value; }

// Where a tap's channels start in the source, or NO_PIXEL.
FUNCTION long tap_offset(const ConvArguments *a, long pixel, long group, long tap) {
    long source = IS_INPUT_GRADIENT ? output_over(&a->window, pixel, tap) : input_under(&a->window, pixel, tap);
    return source == NO_PIXEL ? NO_PIXEL : (source * a->groups.value + group) * a->source_channels.value;
}

FUNCTION long first_pixel_of(const ConvArguments *a, long block) {
    return (a->first_block + block) * CONV_BLOCK_PIXELS;
}

// These two have a thread for each chain, for groups too narrow to fill a tile. Neighbouring threads take neighbouring
// channels.
FUNCTION void convolve_narrow(const ConvArguments a, LOCAL float *shared, GLOBAL const float *source,
                              GLOBAL const float *weights, GLOBAL float *result) {
    long pixel = thread_number(), channel = take_digit(&pixel, a.result_channels), group = take_digit(&pixel, a.groups);
    if (pixel >= a.pixels) return;
    weights += group * a.result_channels.value + channel;
    float sum = 0;
    for (long tap = 0; tap < a.window.taps; tap++) {
        long offset = tap_offset(&a, pixel, group, tap);
        if (offset == NO_PIXEL) continue;
        for (long i = 0; i < a.source_channels.value; i++)
            sum = fmaf(source[offset + i], weights[(tap * a.source_channels.value + i) * result_pixel_floats(&a)], sum);
    }
    result[thread_number()] = finish_sum(sum);
}

// `blocks` is [block, element, all filters].
FUNCTION void narrow_weight_blocks(const ConvArguments a, LOCAL float *shared, GLOBAL const float *x,
                                   GLOBAL const float *dy, GLOBAL float *blocks) {
    long rest = thread_number(), filter = take_digit(&rest, a.result_channels), group = take_digit(&rest, a.groups);
    long channel = take_digit(&rest, a.source_channels), tap = rest % a.window.taps, block = rest / a.window.taps;
    if (block >= a.blocks) return;
    dy += group * a.result_channels.value + filter;
    float sum = 0;
    for (long pixel = first_pixel_of(&a, block); pixel < least(first_pixel_of(&a, block + 1), a.pixels); pixel++) {
        long offset = tap_offset(&a, pixel, group, tap);
        if (offset != NO_PIXEL) sum = fmaf(x[offset + channel], dy[pixel * result_pixel_floats(&a)], sum);
    }
    blocks[thread_number()] = finish_sum(sum);
}

// A thread for each weight. The blocks start on a part, and dw holds the sum of the parts before it.
FUNCTION void add_weight_blocks(const ConvArguments a, LOCAL float *shared, GLOBAL const float *blocks,
                                GLOBAL float *dw) {
    const long weights = patch_length(&a) * result_pixel_floats(&a), part_blocks = CONV_PART_PIXELS / CONV_BLOCK_PIXELS;
    long tap = thread_number(), filter = take_digit(&tap, a.result_channels), group = take_digit(&tap, a.groups);
    long channel = take_digit(&tap, a.source_channels);
    if (thread_number() >= weights) return;
    blocks += thread_number();
    dw += ((group * a.result_channels.value + filter) * a.source_channels.value + channel) * a.window.taps + tap;
    float sum = a.first_block > 0 ? *dw : 0;
    for (long first = 0; first < a.blocks; first += part_blocks) {
        float part = blocks[first * weights];
        for (long block = first + 1; block < least(first + part_blocks, a.blocks); block++)
            part += blocks[block * weights];
        sum = a.first_block + first == 0 ? part : sum + part;
    }
    *dw = sum;
}
