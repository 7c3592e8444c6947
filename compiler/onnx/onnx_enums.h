// compiler/onnx/onnx_enums.h: the numbers of ONNX's enums, which onnx.proto holds as plain integers.
#pragma once

// AttributeProto.AttributeType
typedef enum AttributeKind {
    ONNX_ATTRIBUTE_FLOAT = 1,
    ONNX_ATTRIBUTE_INT = 2,
    ONNX_ATTRIBUTE_STRING = 3,
    ONNX_ATTRIBUTE_TENSOR = 4,
    ONNX_ATTRIBUTE_GRAPH = 5,
    ONNX_ATTRIBUTE_FLOATS = 6,
    ONNX_ATTRIBUTE_INTS = 7,
    ONNX_ATTRIBUTE_STRINGS = 8,
    ONNX_ATTRIBUTE_SPARSE_TENSOR = 11,
} AttributeKind;

// TensorProto.DataLocation
enum { ONNX_LOCATION_EXTERNAL = 1 };
