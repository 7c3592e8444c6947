// runtime/cpu/kernels/padded_block.h: a copy of the inputs under one block of output pixels, with its padding as zeros.
//
// In the copy each tap lies at a fixed distance from its output pixel's place, wherever the window is. It holds only a
// strip of the channels, and so stays in cache.
#pragma once

#include "runtime/cpu/kernels/indirect.h"
#include "runtime/kernels/conv.h"

#define padded_block_plan FOR_THIS_SET(padded_block_plan)
#define padded_block_tap FOR_THIS_SET(padded_block_tap)
#define padded_block_fill FOR_THIS_SET(padded_block_fill)

// Neighbouring outputs mostly share their inputs, and the copy is then a piece of the padded image. Where a large
// dilation or stride would waste that, each tap along the axis has a slab of its own, with one position for each
// output.
typedef struct PaddedAxis {
    int64_t slabs;
    int64_t input_step;   // in the image, from one position of the copy to the next
    int64_t pitch, reach; // in positions of the copy: from one output to the next, and under one output
} PaddedAxis;

// The copy is [slabs, rows, positions, channels].
typedef struct PaddedBlock {
    const Window *window;
    PaddedAxis axes[WINDOW_AXES];
    int64_t pixel_floats, row_floats, slab_floats, floats;
} PaddedBlock;

// For at most CONV_BLOCK_PIXELS outputs, and that many channels.
PaddedBlock padded_block_plan(const Window *window, int64_t channels);
// How far a tap lies from its output pixel's place.
int64_t padded_block_tap(const PaddedBlock *block, int64_t tap);

// Some channels of each pixel of a batch.
typedef struct ChannelStrip {
    const float *data;
    int64_t channels, pixel_stride;
} ChannelStrip;

// Copies what lies under `count` outputs from `first` on. Lists a run for each line of those outputs, and returns how
// many runs there are. In a run, `a` is the place of its first pixel, and `b` that pixel's number in the block times
// `b_step`.
int64_t padded_block_fill(const PaddedBlock *block, ChannelStrip x, int64_t first, int64_t count, float *copy,
                          Run *runs, int64_t b_step);
