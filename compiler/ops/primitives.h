// compiler/ops/primitives.h: the records of primitives that passes recognise or make.
#pragma once

#include "compiler/ops/emit.h"

extern const Op op_reshape, op_transpose, op_expand, op_matmul, op_matmul_bf16, op_softmax, op_gather;

// A copy that keeps the layout it is given, for where a kernel cannot read a tensor as it lies.
Tensor *emit_rearranged(Builder *b, Tensor *x, AxisOrder order);
// Skips back over reshapes that change nothing.
Tensor *without_identities(Tensor *tensor);
