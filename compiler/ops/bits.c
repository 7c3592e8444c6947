// ONNX operators that concern how a number is stored.
#include <math.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { BITS = 64 };

static void import_is_inf(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0);
    // Nothing equals NaN.
    Tensor *lowest = emit_float(b, onnx_int(node, "detect_negative", 1) ? -INFINITY : NAN);
    Tensor *highest = emit_float(b, onnx_int(node, "detect_positive", 1) ? INFINITY : NAN);
    node->outputs[0] = MAP(b, OR, MAP(b, EQUAL, lowest, x), MAP(b, EQUAL, highest, x));
}

static Tensor *single_bit(Builder *b, Tensor *place) {
    uint64_t bits[BITS];
    for (int i = 0; i < BITS; i++) bits[i] = (uint64_t)1 << i;
    return emit_gather(b, emit_constant(b, DTYPE_I64, SHAPE(BITS), bits), place, 0);
}

// Division is signed, so the top bit of a uint64 moves on its own.
static Tensor *shifted_right(Builder *b, Tensor *x, Tensor *places) {
    Tensor *zero = emit_integer(b, 0), *top = single_bit(b, MAP(b, SUB, emit_integer(b, BITS - 1), places));
    Tensor *others = MAP(b, DIV, MAP(b, AND, x, emit_integer(b, INT64_MAX)), single_bit(b, places));
    return MAP(b, OR, others, MAP(b, WHERE, MAP(b, LESS, x, zero), top, zero));
}

// As a signed number. The importer wraps the other narrow types around, but not int32.
static Tensor *low_32_bits(Builder *b, Tensor *x) {
    Tensor *sign = emit_integer(b, (int64_t)1 << 31);
    return MAP(b, SUB, MAP(b, XOR, MAP(b, AND, x, emit_integer(b, UINT32_MAX)), sign), sign);
}

static void import_bit_shift(Builder *b, OnnxNode *node) {
    Tensor *x = onnx_input(node, 0), *asked = onnx_input(node, 1);
    bool is_signed = dtype_holds(x->declared, -1);
    REQUIRE(b, x->dtype == DTYPE_I64 && asked->dtype == DTYPE_I64 && (!is_signed || node->opset >= 28),
            "it shifts unsigned integers, not %s by %s", dtype_name(x->declared), dtype_name(asked->declared));
    REQUIRE(b, onnx_attribute(node, "direction"), "its attribute \"direction\" is missing");
    bool right = onnx_choice(node, "direction", (const char *[]){"LEFT", "RIGHT", NULL});
    Tensor *places = MAP(b, AND, asked, emit_integer(b, BITS - 1));
    // A negative number moves right as its complement does, so that ones come in from the left.
    Tensor *zero = emit_integer(b, 0), *fill = zero;
    if (right && is_signed) fill = MAP(b, WHERE, MAP(b, LESS, x, zero), emit_integer(b, -1), zero);
    Tensor *y = right ? shifted_right(b, MAP(b, XOR, x, fill), places) : MAP(b, MUL, x, single_bit(b, places));
    y = MAP(b, XOR, MAP(b, WHERE, MAP(b, EQUAL, places, asked), y, zero), fill);
    node->outputs[0] = x->declared == DTYPE_I32 ? low_32_bits(b, y) : y;
}

const OnnxOp bits_operators[] = {{"BitShift", import_bit_shift}, {"IsInf", import_is_inf}, {0}};
