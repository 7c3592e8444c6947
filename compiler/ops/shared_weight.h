// compiler/ops/shared_weight.h: a matrix that many small products share, as the steps of a recurrent layer do.
#pragma once

#include "compiler/ops/emit.h"

// The transpose of a matrix, to be the right operand of emit_matmul again and again. Its gradient is one deep product
// instead of a sum of shallow ones, each of which would write a whole matrix.
Tensor *emit_shared_transpose(Builder *b, Tensor *weight);
