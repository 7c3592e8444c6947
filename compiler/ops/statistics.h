// compiler/ops/statistics.h: lengths of vectors. As in PyTorch, their slope at the origin is 0 and not NaN.
#pragma once

#include "compiler/ops/emit.h"

// The p-th root of a sum or mean of p-th powers.
Tensor *emit_root(Builder *b, Tensor *powers, double p);
// The result keeps the axes, with size 1.
Tensor *emit_l1_norm(Builder *b, Tensor *x, uint32_t axes);
Tensor *emit_l2_norm(Builder *b, Tensor *x, uint32_t axes);
