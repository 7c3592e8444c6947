// base/elementary.h: float64 functions that give the same bits on every machine, for use outside the kernels.
//
// The C library's sin, pow and the like are not exactly rounded, and their last bit changes with its version and with
// the CPU. tutti never calls them. These use only operations that IEEE 754 defines exactly.
#pragma once

#include <stdint.h>

// Within 2 ulp (units in the last place). NaN unless |x| is below 2^20.
double elementary_sin(double x);
double elementary_cos(double x);

// x^n. Within 1 ulp while x^|n| is from 1e-290 to 1e290, and exact if a double can hold it.
double elementary_power(double x, int64_t n);

// Within 4 ulp, and a whole number at the powers of ten.
double elementary_log10(double x);

// 10^floor(log10(x)), which is the worth of x's first digit.
double elementary_power_of_ten(double x);

// x^y, for x above 0. Within 1e-13 of it, relatively, for results from 1e-40 to 1e40.
double elementary_real_power(double x, double y);
