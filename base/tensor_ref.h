// base/tensor_ref.h: a tensor that stays where it is stored until somebody needs its values.
#pragma once

#include "base/cut.h"
#include "base/drawing.h"
#include "base/error.h"
#include "base/shape.h"

// Row-major and little-endian, in memory, in a file, or drawn. The pointers are borrowed.
typedef struct TensorRef {
    DType dtype;
    Shape shape;
    const void *data; // or NULL, and then:
    const char *path;
    int64_t offset;
    bool is_absent;         // the file does not exist, so reading fails
    const Drawing *drawing; // in place of both, for float32
} TensorRef;

// Reads elements [first, first + count), converted to `dtype`, through a buffer of bounded size.
Error *tensor_ref_read(const TensorRef *tensor, int64_t first, int64_t count, DType dtype, void *values);
// Reads a span of one shard's part, as floats.
Error *tensor_ref_read_part(const TensorRef *tensor, Stripes part, Span span, float *values);
