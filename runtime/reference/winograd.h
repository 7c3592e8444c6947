// runtime/reference/winograd.h: the convolution kernels, for CONV_WINOGRAD.
#pragma once

#include "runtime/kernels/winograd.h"

void reference_winograd_forward(const ConvParams *conv, const float *x, const float *w, float *y);
void reference_winograd_input_gradient(const ConvParams *conv, const float *dy, const float *w, float *dx);
void reference_winograd_weight_gradient(const ConvParams *conv, const float *x, const float *dy, float *dw);
