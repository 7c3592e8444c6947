#include "orchestrator/api/caller.h"

#include <string.h>

#include "base/memory.h"

Error *caller_type(tutti_type type, DType *dtype) {
    static const DType types[] = {[TUTTI_FLOAT32] = DTYPE_F32,
                                  [TUTTI_FLOAT64] = DTYPE_F64,
                                  [TUTTI_INT32] = DTYPE_I32,
                                  [TUTTI_INT64] = DTYPE_I64,
                                  [TUTTI_UINT8] = DTYPE_U8};
    if ((unsigned)type >= COUNT_OF(types)) return error_input("%d is not a tutti_type", (int)type);
    *dtype = types[type];
    return NULL;
}

Error *caller_rows(const tutti_array *array, const char *counted, Shape *row) {
    if (array->axes < 1 || array->axes > MAX_RANK)
        return error_input("the array has %d axes; it may have from 1 to %d, of which the first counts the %s",
                           array->axes, MAX_RANK, counted);
    Shape shape = {array->axes};
    memcpy(shape.dims, array->shape, (size_t)array->axes * sizeof *shape.dims);
    *row = shape_remove(shape, 0);
    if (shape_is_valid(shape) && shape_is_valid(*row)) return NULL;
    return error_input("no array has the shape %s", shape_text(shape).chars);
}

tutti_type nearest_caller_type(DType dtype) {
    if (dtype_is_float(dtype)) return dtype == DTYPE_F64 ? TUTTI_FLOAT64 : TUTTI_FLOAT32;
    if (dtype == DTYPE_BOOL || dtype == DTYPE_U8) return TUTTI_UINT8;
    return dtype == DTYPE_I32 || dtype_size(dtype) < dtype_size(DTYPE_I32) ? TUTTI_INT32 : TUTTI_INT64;
}
