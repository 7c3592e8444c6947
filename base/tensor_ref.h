// base/tensor_ref.h: a tensor that stays where it is stored until somebody needs its values.
#pragma once

#include "base/error.h"
#include "base/shape.h"

// Row-major and little-endian, either in memory or in a file. Both pointers are borrowed.
typedef struct TensorRef {
    DType dtype;
    Shape shape;
    const void *data; // or NULL, and then:
    const char *path;
    int64_t offset;
} TensorRef;

// Reads elements [first, first + count), converted to `dtype`, through a buffer of bounded size.
Error *tensor_ref_read(const TensorRef *tensor, int64_t first, int64_t count, DType dtype, void *values);
