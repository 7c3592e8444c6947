// compiler/ops/exact.h: float64 numbers at their full precision, for where rounding to float32 would change a shape.
#pragma once

#include "compiler/ops/emit.h"

// The constant of one element, with a note of the number that it was rounded from.
Tensor *emit_with_exact_value(Builder *b, Tensor *rounded, double exact);
// As builder_number, but float64 arithmetic on single numbers is done again in double precision.
double exact_number(Builder *b, Tensor *tensor, const char *what);
