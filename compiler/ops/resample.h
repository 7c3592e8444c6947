// compiler/ops/resample.h: resizing one axis, as a weighted sum of gathers from tables made when compiling.
#pragma once

#include "compiler/ops/emit.h"

typedef enum Filter { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } Filter;
typedef enum Rounding { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } Rounding;

// ONNX's coordinate_transformation_mode.
typedef enum Alignment {
    ALIGN_HALF_PIXEL,
    ALIGN_HALF_PIXEL_SYMMETRIC,
    ALIGN_PYTORCH_HALF_PIXEL,
    ALIGN_TF_HALF_PIXEL,
    ALIGN_CORNERS,
    ALIGN_ASYMMETRIC,
    ALIGN_CROP,
} Alignment;

typedef struct Resampling {
    Filter filter;
    Alignment alignment;
    Rounding rounding; // of FILTER_NEAREST
    bool antialias, exclude_outside;
    double cubic_a, extrapolation;
} Resampling;

typedef struct AxisChange {
    int64_t from, to;  // sizes
    double scale;      // about to / from
    double start, end; // of the region that ALIGN_CROP reads, as shares of the axis
} AxisChange;

// x is F32, unless the filter is FILTER_NEAREST.
Tensor *emit_resample(Builder *b, Tensor *x, int64_t axis, const Resampling *how, AxisChange change);
