// runtime/kernels/pooling.h: pooling of float32 images. The params of each kernel are a Window.
//
// Each sum starts from 0 and adds its terms one after another: for y in the order of the taps, and for dx in the order
// of the pixels of dy. Taps outside the input give no term.
#pragma once

#include "runtime/kernels/window.h"

// "SumPool": y is the sum of x over each window.
// "MaxPool": y is the largest x of each window. Its winner is the number of the tap that it came from, as a float: the
// first of the largest, or the last NaN. A window that misses the input gives -infinity and -1. Zeros and
// denormal numbers are all equally large, and y is a copy of the winning x.
enum { POOL_X, POOL_Y, MAX_POOL_WINNERS };

// "SumPoolGradient": adds each dy to dx under every tap of its window.
enum { SUM_POOL_GRADIENT_DY, SUM_POOL_GRADIENT_DX };

// "MaxPoolGradient": adds each dy to dx under its winner, and 0 under the other taps of its window.
enum { MAX_POOL_GRADIENT_DY, MAX_POOL_GRADIENT_WINNERS, MAX_POOL_GRADIENT_DX };

enum { MAX_POOL_TAPS = 1 << 24 }; // the most in a window, since a float cannot hold every larger integer
