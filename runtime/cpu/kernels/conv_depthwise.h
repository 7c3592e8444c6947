// runtime/cpu/kernels/conv_depthwise.h: what the directions of the common depthwise convolutions share.
//
// A stretch is a few neighbouring pixels of one line, which stay in registers for one vector of channels. For each row
// of taps, the pixels of the other image pass by once, and each meets all those that it is joined to. With 3 taps:
//
//     position   0    1    2    3    4
//     pixel 0    w0   w1   w2
//     pixel 1         w0   w1   w2
//     pixel 2              w0   w1   w2
//
// The pitch is the number of positions from one pixel of the stretch to the next.
#pragma once

#include "runtime/cpu/kernels/conv.h"
#include "runtime/cpu/window_spans.h"

enum { STRETCH_PIXELS = 8, MOST_TAPS = 7, MOST_PITCH = 2 };

// Each kind of row has code of its own. This calls KIND(taps, pitch) for each.
#define FOR_EACH_KIND_OF_ROW(KIND)                                                                                     \
    KIND(1, 1) KIND(2, 1) KIND(3, 1) KIND(4, 1) KIND(5, 1) KIND(7, 1) KIND(3, 2) KIND(5, 2) KIND(7, 2)

#ifdef __clang__
#define UNROLL_POSITIONS UNROLL_FULLY
#else
#define UNROLL_POSITIONS _Pragma("GCC unroll 32")
#endif

ALWAYS_INLINE int64_t positions_of(int64_t pixels, int64_t taps, int64_t pitch) { return (pixels - 1) * pitch + taps; }

// A bit for each of `count` positions, from `first` on, that lies on a line of that length.
static inline uint32_t positions_inside(int64_t first, int64_t count, int64_t length) {
    const int64_t start = max64(-first, 0), end = min64(count, length - first);
    return start < end ? (1U << end) - (1U << start) : 0;
}

// The processor cannot foresee loads that hop from pixel to pixel. So the vector that starts at `channel` prefetches
// its share of a later stretch. This one has that many pixels, which start at `first`.
ALWAYS_INLINE void prefetch_stretch(const float *first, int pixels, int64_t channels, int64_t channel) {
    const float *share = first + (2 * channels + channel) * pixels;
    UNROLL_FULLY
    for (int i = 0; i < pixels * VECTOR_FLOATS; i += LINE_FLOATS) __builtin_prefetch(share + i);
}
