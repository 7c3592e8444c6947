// compiler/onnx/onnx_scaling.h: builds the scaling of an input or an output into a model.
#pragma once

#include "base/arena.h"
#include "base/shape.h"
#include "onnx.pb-c.h"

// The model computes with value * scale + shift, where its user has value. Each of the two holds `count` numbers: one,
// or one for each entry of the tensor's second axis.
typedef struct Scaling {
    const char *tensor;
    const double *scale, *shift;
    int count;
    Shape shape; // unless {0}: the numbers are an array of this shape instead, which broadcasts over the last axes
} Scaling;

// The input or output keeps its name, type and shape. The new nodes compute in float64, and live in the arena.
Error *onnx_scale_input(Arena *arena, Onnx__ModelProto *model, const Scaling *scaling);
Error *onnx_unscale_output(Arena *arena, Onnx__ModelProto *model, const Scaling *scaling);
