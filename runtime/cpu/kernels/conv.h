// runtime/cpu/kernels/conv.h: tutti's own methods of convolution, each in a file of its name. conv.c chooses.
#pragma once

#include "runtime/cpu/conv_method.h"
#include "runtime/cpu/kernels/gemm.h"

#define depthwise_conv FOR_THIS_SET(depthwise_conv)
#define narrow_conv FOR_THIS_SET(narrow_conv)
#define pointwise_conv FOR_THIS_SET(pointwise_conv)
#define im2col_conv FOR_THIS_SET(im2col_conv)
#define winograd_conv FOR_THIS_SET(winograd_conv)
#define winograd_weight_gradient FOR_THIS_SET(winograd_weight_gradient)
#define gemm_in_blocks FOR_THIS_SET(gemm_in_blocks)

extern const ConvMethod im2col_conv; // takes every shape
extern const ConvMethod depthwise_conv, narrow_conv, pointwise_conv;
// For 3 by 3 filters at stride 1. winograd_conv computes y and dx, and the other one dw.
extern const ConvMethod winograd_conv, winograd_weight_gradient;

static inline bool is_depthwise(const ConvParams *params) { return params->channels == 1 && params->filters == 1; }

// gemm_packed, for a `b` that may be larger than the second-level cache.
void gemm_in_blocks(const Product *product, Packed b);

// Rounds a stride up to an odd number of cache lines. Arrays that far apart fall into different sets of the cache, and
// so do not evict each other.
static inline int64_t round_to_odd_lines(int64_t floats) { return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }
