// compiler/ops/fourier.h: fast Fourier transforms, made of small matrix products, so that they need no gradient or
// kernel of their own.
#pragma once

#include "compiler/ops/emit.h"

// A complex number's parts, along an axis. A real number has only the first.
enum { REAL, IMAGINARY, BOTH_PARTS };

// Takes [rows, 1 or 2 parts, length], and gives [rows, 2, length], in time n log n for any length. The inverse only
// turns the other way, and is not divided by the length.
Tensor *emit_fast_transform(Builder *b, Tensor *x, bool inverse);
