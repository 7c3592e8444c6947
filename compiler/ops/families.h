// compiler/ops/families.h: the ONNX operators that tutti knows. A family is one file's array, ended by a nameless one.
#pragma once

#include "compiler/onnx/onnx_node.h"

// clang-format off
#define ONNX_FAMILIES(X) \
    X(activations) \
    X(arithmetic) \
    X(assemble) \
    X(bits) \
    X(constant) \
    X(control) \
    X(conv) \
    X(determinant) \
    X(dropout) \
    X(einsum) \
    X(grid) \
    X(indexing) \
    X(indicator) \
    X(logarithms) \
    X(lookup) \
    X(losses) \
    X(matmul) \
    X(normalize) \
    X(norms) \
    X(ordering) \
    X(padding) \
    X(pooling) \
    X(quantize) \
    X(random) \
    X(recurrent) \
    X(reduce) \
    X(resize) \
    X(selection) \
    X(sequence) \
    X(shape) \
    X(softmax) \
    X(spectral) \
    X(statistics) \
    X(tiling) \
    X(transformer)
// clang-format on

#define DECLARE_FAMILY(name) extern const OnnxOp name##_operators[];
ONNX_FAMILIES(DECLARE_FAMILY)
#undef DECLARE_FAMILY

// NULL for an operator that tutti lacks.
const OnnxOp *onnx_op_find(const char *domain, const char *name);
// Family `index`, or NULL past the last.
const OnnxOp *onnx_family(int index, const char **name);
