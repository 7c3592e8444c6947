// base/npy_format.h: what the reader and the writer of .npy files share.
//
// A file is the magic bytes, a version in two bytes, the length of a Python dictionary, the dictionary, and the values.
#pragma once

#include "base/dtype.h"

#define NPY_MAGIC "\x93NUMPY"
enum { NPY_MAGIC_BYTES = 6 };

// Numpy's code, without the byte order. NULL for bfloat16, which it lacks.
static inline const char *npy_type_code(DType dtype) {
    static const char *const codes[DTYPE_COUNT] = {
        [DTYPE_BOOL] = "b1", [DTYPE_F16] = "f2", [DTYPE_F32] = "f4", [DTYPE_F64] = "f8",
        [DTYPE_I8] = "i1",   [DTYPE_I16] = "i2", [DTYPE_I32] = "i4", [DTYPE_I64] = "i8",
        [DTYPE_U8] = "u1",   [DTYPE_U16] = "u2", [DTYPE_U32] = "u4", [DTYPE_U64] = "u8",
    };
    return codes[dtype];
}
