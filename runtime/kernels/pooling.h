// runtime/kernels/pooling.h: pooling of float32 images. The params of each kernel are a Window.
#pragma once

#include "runtime/kernels/window.h"

// "SumPool": x -> y
// "SumPoolGradient": dy -> dx

// "MaxPool": x -> (y, winners), where a winner is the number of the tap that y came from, as a float: the first of the
// largest, or the last NaN. A window that misses the input gives -infinity and -1.
// "MaxPoolGradient": (dy, winners) -> dx
enum { MAX_POOL_TAPS = 1 << 24 }; // a float counts no further
