// ONNX's elementwise operators that are one step, or nearly so.
#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

// A further operand would be ignored without a word.
static void refuse_more_inputs(Builder *b, const OnnxNode *node, int count) {
    REQUIRE(b, node->input_count <= count, "it has %d inputs, and takes %d", node->input_count, count);
}

static void import_step(Builder *b, OnnxNode *node) {
    Tensor *operands[MAP_MAX_ARITY];
    int count = map_arity(node->op->variant);
    refuse_more_inputs(b, node, count);
    for (int i = 0; i < count; i++) operands[i] = onnx_input(node, i);
    node->outputs[0] = emit_map(b, node->op->variant, operands, count);
}

static void import_swapped(Builder *b, OnnxNode *node) {
    refuse_more_inputs(b, node, 2);
    node->outputs[0] = emit_map(b, node->op->variant, TENSORS(onnx_input(node, 1), onnx_input(node, 0)));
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
    node->outputs[0] = emit_power(b, onnx_input(node, 0), onnx_input(node, 1));
}

static void import_mod(Builder *b, OnnxNode *node) {
    MapCode code = onnx_int(node, "fmod", 0) ? MAP_FMOD : MAP_MOD;
    node->outputs[0] = emit_map(b, code, TENSORS(onnx_input(node, 0), onnx_input(node, 1)));
}

static void import_gelu(Builder *b, OnnxNode *node) {
    bool approximate = onnx_choice(node, "approximate", (const char *[]){"none", "tanh", NULL});
    node->outputs[0] = emit_map(b, approximate ? MAP_GELU_TANH : MAP_GELU, TENSORS(onnx_input(node, 0)));
}

// Floats of every width are float32 here, so casting among them changes nothing.
static void cast_to(Builder *b, OnnxNode *node, DType to) {
    node->outputs[0] = emit_cast(b, onnx_input(node, 0), dtype_computed(to));
    onnx_declare(node, 0, to);
}

static void import_cast(Builder *b, OnnxNode *node) {
    cast_to(b, node, onnx_type(node, onnx_required_int(node, "to")));
}
static void import_cast_like(Builder *b, OnnxNode *node) { cast_to(b, node, onnx_input(node, 1)->declared); }

// Before opset 7, binary operators broadcast by another rule.
const OnnxOp arithmetic_operators[] = {
    {"Abs", import_step, MAP_ABS},
    {"Acos", import_step, MAP_ACOS},
    {"Acosh", import_step, MAP_ACOSH},
    {"Add", import_step, MAP_ADD, .since = 7},
    {"And", import_step, MAP_AND, .since = 7},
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
    {"Div", import_step, MAP_DIV, .since = 7},
    {"Equal", import_step, MAP_EQUAL, .since = 7},
    {"Erf", import_step, MAP_ERF},
    {"Exp", import_step, MAP_EXP},
    {"Floor", import_step, MAP_FLOOR},
    {"Gelu", import_gelu},
    {"Greater", import_swapped, MAP_LESS, .since = 7},
    {"GreaterOrEqual", import_swapped, MAP_LESS_EQUAL},
    {"IsNaN", import_step, MAP_IS_NAN},
    {"Less", import_step, MAP_LESS, .since = 7},
    {"LessOrEqual", import_step, MAP_LESS_EQUAL},
    {"Log", import_step, MAP_LOG},
    {"Max", import_variadic, MAP_MAX},
    {"Mean", import_mean, MAP_ADD},
    {"Min", import_variadic, MAP_MIN},
    {"Mod", import_mod},
    {"Mul", import_step, MAP_MUL, .since = 7},
    {"Neg", import_step, MAP_NEG},
    {"Not", import_step, MAP_NOT},
    {"Or", import_step, MAP_OR, .since = 7},
    {"Pow", import_power, .since = 7},
    {"Reciprocal", import_reciprocal},
    {"Relu", import_step, MAP_RELU},
    {"Round", import_step, MAP_ROUND},
    {"Sigmoid", import_step, MAP_SIGMOID},
    {"Sign", import_step, MAP_SIGN},
    {"Sin", import_step, MAP_SIN},
    {"Sinh", import_step, MAP_SINH},
    {"Softplus", import_step, MAP_SOFTPLUS},
    {"Sqrt", import_step, MAP_SQRT},
    {"Sub", import_step, MAP_SUB, .since = 7},
    {"Sum", import_variadic, MAP_ADD},
    {"Tan", import_step, MAP_TAN},
    {"Tanh", import_step, MAP_TANH},
    {"Where", import_step, MAP_WHERE},
    {"Xor", import_step, MAP_XOR, .since = 7},
    {0},
};
