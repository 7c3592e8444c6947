// base/dtype.h: element types, and conversion between them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Programs compute in the first three alone; the rest exist in files.
typedef enum DType {
    DTYPE_F32,
    DTYPE_I64,
    DTYPE_BOOL, // one byte, 0 or 1
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F64,
    DTYPE_I8,
    DTYPE_I16,
    DTYPE_I32,
    DTYPE_U8,
    DTYPE_U16,
    DTYPE_U32,
    DTYPE_U64,
    DTYPE_COUNT
} DType;

const char *dtype_name(DType dtype); // as numpy spells it
int64_t dtype_size(DType dtype);
bool dtype_is_float(DType dtype);
// The one of F32, I64 and BOOL that holds this type's values in a program.
DType dtype_computed(DType dtype);

// Floats round to nearest even. Integers truncate toward zero and wrap; NaN and floats beyond 64 bits become
// INT64_MIN first. Bool is "not zero". Neither side needs to be aligned.
void dtype_convert(void *to, DType to_type, const void *from, DType from_type, int64_t count);
// Whether converting `value` keeps its meaning: false for NaN or a value out of an integer type's range.
bool dtype_holds(DType dtype, double value);
