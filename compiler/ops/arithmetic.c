// ONNX's elementwise operators that are one step, or nearly so.
#include <inttypes.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

// Before opset 7, `axis` could say where the second operand's axes begin among the first's. Without it the rule is
// today's.
static Tensor *second_operand(Builder *b, const OnnxNode *node) {
    Tensor *y = onnx_input(node, 1);
    if (node->opset >= 7) return y;
    bool broadcasts = onnx_int(node, "broadcast", 0), has_axis = onnx_attribute(node, "axis");
    if (!broadcasts || !has_axis || tensor_count(y) == 1) return y;
    int64_t rank = onnx_input(node, 0)->shape.rank, axis = onnx_axis(node, onnx_int(node, "axis", 0), rank);
    REQUIRE(b, axis + y->shape.rank <= rank, "%s does not fit from axis %" PRId64 " on", shape_text(y->shape).chars,
            axis);
    while (axis + y->shape.rank < rank) y = emit_unsqueeze(b, y, y->shape.rank);
    return y;
}

static void import_step(Builder *b, OnnxNode *node) {
    Tensor *operands[MAP_MAX_ARITY];
    int count = map_arity(node->op->variant);
    for (int i = 0; i < count; i++) operands[i] = i == 1 ? second_operand(b, node) : onnx_input(node, i);
    node->outputs[0] = emit_map(b, node->op->variant, operands, count);
}

static void import_swapped(Builder *b, OnnxNode *node) {
    node->outputs[0] = emit_map(b, node->op->variant, TENSORS(second_operand(b, node), onnx_input(node, 0)));
}

static void import_variadic(Builder *b, OnnxNode *node) {
    node->outputs[0] = onnx_input(node, 0);
    for (int i = 1; i < node->input_count; i++)
        node->outputs[0] = emit_map(b, node->op->variant, TENSORS(node->outputs[0], onnx_input(node, i)));
}

static void import_mean(Builder *b, OnnxNode *node) {
    import_variadic(b, node);
    node->outputs[0] = MAP(b, DIV, node->outputs[0], emit_like(b, node->outputs[0], node->input_count));
}

static void import_reciprocal(Builder *b, OnnxNode *node) {
    node->outputs[0] = MAP(b, DIV, emit_float(b, 1), onnx_input(node, 0));
}

static void import_power(Builder *b, OnnxNode *node) {
    node->outputs[0] = emit_power(b, onnx_input(node, 0), second_operand(b, node));
}

static void import_mod(Builder *b, OnnxNode *node) {
    MapCode code = onnx_int(node, "fmod", 0) ? MAP_FMOD : MAP_MOD;
    node->outputs[0] = emit_map(b, code, TENSORS(onnx_input(node, 0), onnx_input(node, 1)));
}

static void import_gelu(Builder *b, OnnxNode *node) {
    bool approximate = onnx_choice(node, "approximate", (const char *[]){"none", "tanh", NULL});
    node->outputs[0] = emit_map(b, approximate ? MAP_GELU_TANH : MAP_GELU, TENSORS(onnx_input(node, 0)));
}

static void import_geglu(Builder *b, OnnxNode *node) {
    import_gelu(b, node);
    node->outputs[0] = MAP(b, MUL, node->outputs[0], onnx_input(node, 1));
}

// Floats of every width are float32 here, so casting among them changes nothing.
static void cast_to(Builder *b, OnnxNode *node, DType to) {
    onnx_ignore(node, "saturate"); // these two concern 8-bit floats
    onnx_ignore(node, "round_mode");
    node->outputs[0] = emit_cast(b, onnx_input(node, 0), dtype_computed(to));
    onnx_declare(node, 0, to);
}

static void import_cast(Builder *b, OnnxNode *node) {
    cast_to(b, node, onnx_type(node, onnx_required_int(node, "to")));
}
static void import_cast_like(Builder *b, OnnxNode *node) { cast_to(b, node, onnx_input(node, 1)->declared); }

const OnnxOp arithmetic_operators[] = {
    {"Abs", import_step, MAP_ABS},
    {"Acos", import_step, MAP_ACOS},
    {"Acosh", import_step, MAP_ACOSH},
    {"Add", import_step, MAP_ADD},
    {"And", import_step, MAP_AND},
    {"Asin", import_step, MAP_ASIN},
    {"Asinh", import_step, MAP_ASINH},
    {"Atan", import_step, MAP_ATAN},
    {"Atanh", import_step, MAP_ATANH},
    {"BitwiseAnd", import_step, MAP_AND},
    {"BitwiseNot", import_step, MAP_NOT},
    {"BitwiseOr", import_step, MAP_OR},
    {"BitwiseXor", import_step, MAP_XOR},
    {"Cast", import_cast, .since = 6},
    {"CastLike", import_cast_like},
    {"Ceil", import_step, MAP_CEIL},
    {"Cos", import_step, MAP_COS},
    {"Cosh", import_step, MAP_COSH},
    {"Div", import_step, MAP_DIV},
    {"Equal", import_step, MAP_EQUAL},
    {"Erf", import_step, MAP_ERF},
    {"Exp", import_step, MAP_EXP},
    {"Floor", import_step, MAP_FLOOR},
    {"GeGLU", import_geglu},
    {"Gelu", import_gelu},
    {"Greater", import_swapped, MAP_LESS},
    {"GreaterOrEqual", import_swapped, MAP_LESS_EQUAL},
    {"IsNaN", import_step, MAP_IS_NAN},
    {"Less", import_step, MAP_LESS},
    {"LessOrEqual", import_step, MAP_LESS_EQUAL},
    {"Log", import_step, MAP_LOG},
    {"Max", import_variadic, MAP_MAX},
    {"Mean", import_mean, MAP_ADD},
    {"Min", import_variadic, MAP_MIN},
    {"Mod", import_mod},
    {"Mul", import_step, MAP_MUL},
    {"Neg", import_step, MAP_NEG},
    {"Not", import_step, MAP_NOT},
    {"Or", import_step, MAP_OR},
    {"Pow", import_power},
    {"Reciprocal", import_reciprocal},
    {"Relu", import_step, MAP_RELU},
    {"Round", import_step, MAP_ROUND},
    {"Sigmoid", import_step, MAP_SIGMOID},
    {"Sign", import_step, MAP_SIGN},
    {"Sin", import_step, MAP_SIN},
    {"Sinh", import_step, MAP_SINH},
    {"Softplus", import_step, MAP_SOFTPLUS},
    {"Sqrt", import_step, MAP_SQRT},
    {"Sub", import_step, MAP_SUB},
    {"Sum", import_variadic, MAP_ADD},
    {"Tan", import_step, MAP_TAN},
    {"Tanh", import_step, MAP_TANH},
    {"Where", import_step, MAP_WHERE},
    {"Xor", import_step, MAP_XOR},
    {0},
};
