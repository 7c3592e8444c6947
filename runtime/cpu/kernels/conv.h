// runtime/cpu/kernels/conv.h: the methods of convolution, among which conv.c chooses.
#pragma once

#include "runtime/cpu/conv_method.h"
#include "runtime/cpu/kernels/indirect.h"

#define direct_conv FOR_THIS_SET(direct_conv)
#define direct_weight_gradient FOR_THIS_SET(direct_weight_gradient)
#define pointwise_conv FOR_THIS_SET(pointwise_conv)
#define winograd_conv FOR_THIS_SET(winograd_conv)
#define winograd_weight_gradient FOR_THIS_SET(winograd_weight_gradient)

// In each pair, the first computes y and dx, and the second dw.
extern const ConvMethod direct_conv, direct_weight_gradient;
extern const ConvMethod winograd_conv, winograd_weight_gradient;
// For one group and one tap that never lies in the padding. It gives the bits of the direct pair.
extern const ConvMethod pointwise_conv;

// Rounds a stride up to an odd number of cache lines. Arrays that far apart fall into different sets of the cache, and
// so do not evict each other.
static inline int64_t round_to_odd_lines(int64_t floats) { return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }
