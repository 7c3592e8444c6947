// Tensors that mark where two indices agree.
#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

// An index outside the depth marks nothing, as ONNX says.
static void import_one_hot(Builder *b, OnnxNode *node) {
    Tensor *indices = emit_cast(b, onnx_input(node, 0), DTYPE_I64), *values = onnx_input(node, 2);
    double depth = builder_number(b, onnx_input(node, 1), "the depth");
    REQUIRE(b, depth >= 1 && depth <= (double)MAX_ELEMENTS, "the depth %g is not a number of classes", depth);
    REQUIRE(b, shape_equal(values->shape, SHAPE(2)), "its values are %s, not the pair [off, on]",
            shape_text(values->shape).chars);
    int64_t classes = (int64_t)depth, axis = onnx_axis(node, onnx_int(node, "axis", -1), indices->shape.rank + 1);
    if (node->opset >= 11) {
        Tensor *negative = MAP(b, LESS, indices, emit_integer(b, 0));
        indices = MAP(b, WHERE, negative, emit_shifted(b, indices, (double)classes), indices);
    }
    indices = emit_unsqueeze(b, indices, axis);
    Tensor *hot = MAP(b, EQUAL, indices, emit_iota(b, classes, axis, indices->shape.rank));
    node->outputs[0] = MAP(b, WHERE, hot, emit_pick(b, values, 0, 1), emit_pick(b, values, 0, 0));
    onnx_declare(node, 0, values->declared);
}

static void import_eye_like(Builder *b, OnnxNode *node) {
    const Tensor *x = onnx_input(node, 0);
    REQUIRE(b, x->shape.rank == 2, "it needs a matrix, not %s", shape_text(x->shape).chars);
    DType dtype = onnx_type_attribute(node, "dtype", x->declared);
    Tensor *diagonal = MAP(b, ADD, emit_iota(b, tensor_dim(x, 0), 0, 2), emit_integer(b, onnx_int(node, "k", 0)));
    Tensor *on_diagonal = MAP(b, EQUAL, diagonal, emit_iota(b, tensor_dim(x, 1), 1, 2));
    node->outputs[0] = emit_cast(b, on_diagonal, dtype_computed(dtype));
    onnx_declare(node, 0, dtype);
}

const OnnxOp indicator_operators[] = {
    {"EyeLike", import_eye_like},
    {"OneHot", import_one_hot, .reads = {[1] = READ_AS_SETTING}},
    {0},
};
