// runtime/kernels/functions.h: the definitions of exp, log, sin and the other float32 functions that kernels use.
//
// No two mathematical libraries round these alike. So each is a formula here, in the exact operations of arithmetic.h,
// and every device computes just that formula. The text is C, CUDA C and OpenCL C at once.
//
// A function is within 4 ulp (units in the last place) of the true value, for any argument, unless its comment says
// otherwise. Infinities, NaN and the signs of zeros follow the C standard. Denormal numbers count as zero.
//
// The polynomials were fitted for the least greatest error over the ranges that their comments give.
#pragma once

#include "runtime/kernels/functions/activations.h"
#include "runtime/kernels/functions/exponential.h"
#include "runtime/kernels/functions/trigonometric.h"
