// From a TensorProto, in any of its forms, to a TensorRef.
#include <inttypes.h>

#include "compiler/onnx/onnx_file.h"
#include "compiler/onnx/onnx_storage.h"
#include "compiler/onnx/wire.h"

Error *onnx_dtype(int64_t element_type, DType *dtype) {
    static const int numbers[DTYPE_COUNT] = {
        [DTYPE_F32] = 1,  [DTYPE_U8] = 2,   [DTYPE_I8] = 3,    [DTYPE_U16] = 4,  [DTYPE_I16] = 5,
        [DTYPE_I32] = 6,  [DTYPE_I64] = 7,  [DTYPE_BOOL] = 9,  [DTYPE_F16] = 10, [DTYPE_F64] = 11,
        [DTYPE_U32] = 12, [DTYPE_U64] = 13, [DTYPE_BF16] = 16,
    };
    static const char *const others[] = {
        [0] = "undefined",     [8] = "string",          [14] = "complex64",  [15] = "complex128",
        [17] = "float8e4m3fn", [18] = "float8e4m3fnuz", [19] = "float8e5m2", [20] = "float8e5m2fnuz",
        [21] = "uint4",        [22] = "int4",           [23] = "float4e2m1", [24] = "float8e8m0",
        [25] = "uint2",        [26] = "int2",
    };
    for (int i = 0; i < DTYPE_COUNT; i++) {
        if (numbers[i] != element_type) continue;
        *dtype = (DType)i;
        return NULL;
    }
    const char *name = element_type >= 0 && element_type < COUNT_OF(others) ? others[element_type] : "unknown";
    return error_input("element type %" PRId64 " (%s) is not supported; use floats of 16 to 64 bits, integers of 8 to "
                       "64 bits, or bool",
                       element_type, name);
}

static Error *check_amount(const TensorRef *tensor, int64_t needed, int64_t stored, const char *unit) {
    if (needed == stored) return NULL;
    return error_input("%s %s needs %" PRId64 " %s, but %" PRId64 " are stored; export it again",
                       dtype_name(tensor->dtype), shape_text(tensor->shape).chars, needed, unit, stored);
}

typedef struct TypedField {
    const void *values;
    size_t count;
    DType dtype;
} TypedField;

static TypedField typed_field(const Onnx__TensorProto *proto, DType dtype) {
    switch (dtype) {
    case DTYPE_F32: return (TypedField){proto->float_data, proto->n_float_data, DTYPE_F32};
    case DTYPE_F64: return (TypedField){proto->double_data, proto->n_double_data, DTYPE_F64};
    case DTYPE_I64: return (TypedField){proto->int64_data, proto->n_int64_data, DTYPE_I64};
    case DTYPE_U32:
    case DTYPE_U64: return (TypedField){proto->uint64_data, proto->n_uint64_data, DTYPE_U64};
    default: return (TypedField){proto->int32_data, proto->n_int32_data, DTYPE_I32};
    }
}

static Error *refer_to_typed_field(Arena *arena, const Onnx__TensorProto *proto, TensorRef *tensor) {
    TypedField field = typed_field(proto, tensor->dtype);
    int64_t count = shape_count(tensor->shape);
    TRY(check_amount(tensor, count, (int64_t)field.count, "values"));
    tensor->data = field.values;
    if (field.dtype == tensor->dtype) return NULL;
    // The 16-bit floats are stored as their bits.
    DType narrow = dtype_is_float(tensor->dtype) ? DTYPE_U16 : tensor->dtype;
    void *values = arena_allocate(arena, (size_t)(count * dtype_size(narrow)));
    dtype_convert(values, narrow, field.values, field.dtype, count);
    tensor->data = values;
    return NULL;
}

static Error *refer(Arena *arena, const char *path, const Onnx__TensorProto *proto, TensorRef *tensor) {
    *tensor = (TensorRef){0};
    TRY(onnx_tensor_layout(proto, &tensor->dtype, &tensor->shape));
    int64_t bytes = shape_count(tensor->shape) * dtype_size(tensor->dtype);
    if (onnx_is_on_disk(proto)) {
        Extent extent;
        TRY(onnx_locate(arena, path, proto, bytes, &extent));
        tensor->path = extent.path;
        tensor->offset = extent.offset;
        return check_amount(tensor, bytes, extent.bytes, "bytes");
    }
    if (proto->raw_data.len) {
        tensor->data = proto->raw_data.data;
        return check_amount(tensor, bytes, (int64_t)proto->raw_data.len, "bytes");
    }
    TRY(refer_to_typed_field(arena, proto, tensor));
    if (!bytes) tensor->data = arena_allocate(arena, 0); // NULL would mean "in a file"
    return NULL;
}

Error *onnx_file_tensor(OnnxFile *file, const Onnx__TensorProto *proto, TensorRef *tensor) {
    const char *absent = file->may_lack_data ? onnx_absent_file(&file->arena, file->path, proto) : NULL;
    *tensor = (TensorRef){.path = absent, .is_absent = true};
    Error *error = absent ? onnx_tensor_layout(proto, &tensor->dtype, &tensor->shape)
                          : refer(&file->arena, file->path, proto, tensor);
    return proto->name[0] ? error_wrap(error, "tensor \"%s\"", proto->name) : error;
}

Error *onnx_tensor_load(Arena *arena, const char *path, TensorRef *tensor) {
    ProtobufCMessage *message;
    TRY(wire_read(arena, path, "an ONNX tensor", &onnx__tensor_proto__descriptor, &message));
    TRY(error_wrap(refer(arena, path, (const Onnx__TensorProto *)message, tensor), "%s", path));
    if (tensor->data) return NULL;
    int64_t count = shape_count(tensor->shape);
    void *values = arena_allocate(arena, (size_t)(count * dtype_size(tensor->dtype)));
    TRY(tensor_ref_read(tensor, 0, count, tensor->dtype, values));
    *tensor = (TensorRef){tensor->dtype, tensor->shape, values};
    return NULL;
}
