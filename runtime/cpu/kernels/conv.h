// runtime/cpu/kernels/conv.h: the methods of convolution, among which conv.c chooses.
#pragma once

#include "runtime/cpu/conv_method.h"
#include "runtime/cpu/kernels/indirect.h"

#define depthwise_conv FOR_THIS_SET(depthwise_conv)
#define depthwise_conv_applies FOR_THIS_SET(depthwise_conv_applies)
#define depthwise_weight_gradient FOR_THIS_SET(depthwise_weight_gradient)
#define direct_conv FOR_THIS_SET(direct_conv)
#define direct_weight_gradient FOR_THIS_SET(direct_weight_gradient)
#define pointwise_conv FOR_THIS_SET(pointwise_conv)
#define thin_conv FOR_THIS_SET(thin_conv)
#define thin_conv_applies FOR_THIS_SET(thin_conv_applies)
#define winograd_conv FOR_THIS_SET(winograd_conv)
#define winograd_weight_gradient FOR_THIS_SET(winograd_weight_gradient)

// In each pair, the first computes y and dx, and the second dw.
extern const ConvMethod direct_conv, direct_weight_gradient;
extern const ConvMethod winograd_conv, winograd_weight_gradient;
// The rest are faster ways to the bits of the direct pair.
extern const ConvMethod pointwise_conv; // for one group and one tap that never lies in the padding
extern const ConvMethod depthwise_conv, depthwise_weight_gradient;
bool depthwise_conv_applies(const ConvParams *params);
extern const ConvMethod thin_conv; // for a y or dx of few channels
bool thin_conv_applies(const ConvParams *params, ConvDirection direction);

// Rounds a stride up to an odd number of cache lines. Arrays that far apart fall into different sets of the cache, and
// so do not evict each other.
static inline int64_t round_to_odd_lines(int64_t floats) { return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }

// The width of about equal strips, which is a multiple of `unit` unless there is only one.
static inline int64_t strip_width(int64_t all, int64_t widest, int64_t unit) {
    return min64(round_up(divide_up(all, divide_up(all, widest)), unit), all);
}

// Where to load the vector for that channel. The last vector overlaps the one before it, so that there is no tail.
static inline int64_t vector_start(int64_t channel, int64_t channels) {
    return min64(channel, channels - VECTOR_FLOATS);
}
