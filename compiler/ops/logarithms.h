// compiler/ops/logarithms.h: logarithms of functions that overflow or underflow on their own.
#pragma once

#include "compiler/ops/emit.h"

// Log(x) straight from what x was computed from, where x is a Sigmoid, 1 - Sigmoid, a Softmax, 1 + Exp or its
// reciprocal, or some of the entries of such a tensor. NULL for any other x.
Tensor *emit_stable_log(Builder *b, Tensor *x);
