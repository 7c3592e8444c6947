// The elementwise primitive: its types, layouts and derivatives.
#include "compiler/ops/elementwise.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>

#define CODE_NAME(name, arity) #name,
static const char *const code_names[] = {MAP_CODES(CODE_NAME)};

static void infer_map(Builder *b, Node *node) {
    const Formula *formula = node->params;
    Shape shape = {0};
    for (int i = 0; i < node->input_count; i++)
        REQUIRE(b, shape_broadcast(shape, node->inputs[i]->shape, &shape), "cannot broadcast %s with %s",
                shape_text(shape).chars, shape_text(node->inputs[i]->shape).chars);
    for (int i = 0; i < node->output_count; i++) set_output(node, i, formula->dtypes[i], shape);
}

static bool is_spread(const Tensor *tensor, Shape shape) {
    View view = view_broadcast(&tensor->view, shape);
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] > 1 && !view.strides[i]) return true;
    return false;
}

// A layout passes through from the first operand that is not broadcast.
static void arrange_map(Builder *b, Node *node) {
    (void)b;
    Tensor *y = node->outputs[0], *model = y->laid_like ? tensor_current(y->laid_like) : y;
    for (int i = node->input_count - 1; i >= 0; i--)
        if (!is_spread(node->inputs[i], y->shape)) model = node->inputs[i];
    View spread = view_broadcast(&model->view, y->shape);
    arrange_output(node, 0, view_order(&spread));
}

static void describe_map(const Node *node, Text *text) {
    const MapParams *map = node->params;
    for (int i = 0; i < map->operation_count; i++) {
        MapOperation operation = map->operations[i];
        text_add(text, "%s", i ? " " : "");
        for (const char *c = code_names[operation.code]; *c; c++) text_add(text, "%c", tolower(*c));
        for (int j = 0; j < map_arity(operation.code) && map->operation_count > 1; j++)
            text_add(text, "%s%d%s", j ? "," : "(", operation.operands[j],
                     j + 1 == map_arity(operation.code) ? ")" : "");
    }
}

static double map_flops(const Node *node) {
    return (double)tensor_count(node->outputs[0]) * ((const MapParams *)node->params)->operation_count;
}

static Tensor *square(Builder *b, Tensor *x) { return MAP(b, MUL, x, x); }
static Tensor *one_minus(Builder *b, Tensor *x) { return MAP(b, SUB, emit_float(b, 1), x); }
static Tensor *only_where(Builder *b, Tensor *condition, Tensor *x) {
    return MAP(b, WHERE, condition, x, emit_float(b, 0));
}

// dy times the derivative of y = f(x), or NULL where that is zero.
static Tensor *through_unary(Builder *b, MapCode code, Tensor *x, Tensor *y, Tensor *dy) {
    switch (code) {
    case MAP_COPY: return dy;
    case MAP_NEG: return MAP(b, NEG, dy);
    case MAP_ABS: return MAP(b, MUL, dy, MAP(b, SIGN, x));
    case MAP_RELU: return MAP(b, GATE, y, dy);
    case MAP_SQRT: return MAP(b, DIV, dy, MAP(b, ADD, y, y));
    case MAP_EXP: return MAP(b, MUL, dy, y);
    case MAP_LOG: return MAP(b, DIV, dy, x);
    case MAP_TANH: return MAP(b, MUL, dy, one_minus(b, square(b, y)));
    case MAP_SIGMOID: return MAP(b, MUL, dy, MAP(b, MUL, y, one_minus(b, y)));
    case MAP_SOFTPLUS: return MAP(b, MUL, dy, MAP(b, SIGMOID, x));
    case MAP_ERF: return MAP(b, MUL, dy, emit_scaled(b, MAP(b, EXP, MAP(b, NEG, square(b, x))), M_2_SQRTPI));
    case MAP_GELU: return MAP(b, MUL, dy, MAP(b, GELU_SLOPE, x));
    case MAP_GELU_TANH: return MAP(b, MUL, dy, MAP(b, GELU_TANH_SLOPE, x));
    case MAP_HARD_SWISH: return MAP(b, MUL, dy, MAP(b, HARD_SWISH_SLOPE, x));
    case MAP_SIN: return MAP(b, MUL, dy, MAP(b, COS, x));
    case MAP_COS: return MAP(b, MUL, dy, MAP(b, NEG, MAP(b, SIN, x)));
    case MAP_TAN: return MAP(b, MUL, dy, emit_shifted(b, square(b, y), 1));
    case MAP_ASIN: return MAP(b, DIV, dy, MAP(b, SQRT, one_minus(b, square(b, x))));
    case MAP_ACOS: return MAP(b, NEG, through_unary(b, MAP_ASIN, x, y, dy));
    case MAP_ATAN: return MAP(b, DIV, dy, emit_shifted(b, square(b, x), 1));
    case MAP_SINH: return MAP(b, MUL, dy, MAP(b, COSH, x));
    case MAP_COSH: return MAP(b, MUL, dy, MAP(b, SINH, x));
    case MAP_ASINH: return MAP(b, DIV, dy, MAP(b, SQRT, emit_shifted(b, square(b, x), 1)));
    case MAP_ACOSH: return MAP(b, DIV, dy, MAP(b, SQRT, emit_shifted(b, square(b, x), -1)));
    case MAP_ATANH: return MAP(b, DIV, dy, one_minus(b, square(b, x)));
    default: return NULL;
    }
}

// Equal operands share the gradient, as in PyTorch.
static Tensor *through_extreme(Builder *b, Tensor *own, Tensor *other, Tensor *y, Tensor *dy) {
    return MAP(b, WHERE, MAP(b, EQUAL, own, other), emit_scaled(b, dy, 0.5), only_where(b, MAP(b, EQUAL, own, y), dy));
}

static Tensor *through_power(Builder *b, Tensor *const *x, int slot, Tensor *y, Tensor *dy) {
    Tensor *slope =
        slot ? MAP(b, MUL, y, MAP(b, LOG, x[0])) : MAP(b, MUL, x[1], MAP(b, POW, x[0], emit_shifted(b, x[1], -1)));
    Tensor *dx = MAP(b, MUL, dy, slope);
    return only_where(b, emit_cast(b, x[!slot], DTYPE_BOOL), dx); // 0 * inf is 0 here
}

// dy times the derivative of y = f(x[0], x[1], ...) by x[slot], or NULL where that is zero.
static Tensor *through(Builder *b, MapCode code, Tensor *const *x, int slot, Tensor *y, Tensor *dy) {
    switch (code) {
    case MAP_ADD: return dy;
    case MAP_SUB: return slot ? MAP(b, NEG, dy) : dy;
    case MAP_MUL: return MAP(b, MUL, dy, x[!slot]);
    case MAP_DIV: return MAP(b, DIV, slot ? MAP(b, NEG, MAP(b, MUL, dy, y)) : dy, x[1]);
    case MAP_POW: return through_power(b, x, slot, y, dy);
    case MAP_MIN:
    case MAP_MAX: return through_extreme(b, x[slot], x[!slot], y, dy);
    case MAP_MOD:
    case MAP_FMOD: return slot ? MAP(b, MUL, dy, MAP(b, ROUND, MAP(b, DIV, MAP(b, SUB, y, x[0]), x[1]))) : dy;
    case MAP_WHERE: return slot == 1 ? only_where(b, x[0], dy) : MAP(b, WHERE, x[0], emit_float(b, 0), dy);
    default: return through_unary(b, code, x[0], y, dy);
    }
}

// y = (x - mean) * scale + bias. One pass over dy and x gives all three small gradients.
static void normalize_gradient(Builder *b, Tensor *const *x, Tensor *dy, Tensor *dx[]) {
    Tensor *sums[2];
    emit_centered_sums(b, dy, x[0], x[1], sums);
    dx[0] = MAP(b, MUL, dy, x[2]);
    dx[1] = MAP(b, NEG, MAP(b, MUL, sums[0], x[2]));
    dx[2] = sums[1];
    dx[3] = sums[0];
}

static void map_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    MapCode code = ((const MapParams *)node->params)->operations[0].code;
    if (code == MAP_NORMALIZE) normalize_gradient(b, node->inputs, dy[0], dx);
    for (int i = 0; i < node->input_count; i++) {
        if (!node->inputs[i]->needs_gradient) continue;
        if (code != MAP_NORMALIZE) dx[i] = through(b, code, node->inputs, i, node->outputs[0], dy[0]);
        if (dx[i]) dx[i] = emit_sum_to(b, dx[i], node->inputs[i]->shape);
    }
}

const Op op_map = {"Map",
                   .infer = infer_map,
                   .gradient = map_gradient,
                   .arrange = arrange_map,
                   .flops = map_flops,
                   .describe = describe_map,
                   .is_elementwise = true};

const Node *map_behind(const Tensor *tensor, MapCode code) {
    const Node *node = tensor->producer;
    const MapParams *map = node && node->op == &op_map ? node->params : NULL;
    return map && map->operation_count == 1 && map->operations[0].code == code ? node : NULL;
}

bool map_is_integer(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->dtype == DTYPE_I64) return true;
    return node->outputs[0]->dtype == DTYPE_I64;
}

static bool accepts(MapCode code, DType dtype) {
    switch (code) {
    case MAP_NOT:
    case MAP_AND:
    case MAP_OR:
    case MAP_XOR: return dtype != DTYPE_F32;
    case MAP_COPY:
    case MAP_MIN:
    case MAP_MAX:
    case MAP_EQUAL:
    case MAP_LESS:
    case MAP_LESS_EQUAL:
    case MAP_WHERE: return true;
    case MAP_NEG:
    case MAP_ABS:
    case MAP_SIGN:
    case MAP_RELU:
    case MAP_ADD:
    case MAP_SUB:
    case MAP_MUL:
    case MAP_DIV:
    case MAP_POW:
    case MAP_MOD:
    case MAP_FMOD: return dtype != DTYPE_BOOL;
    default: return dtype == DTYPE_F32;
    }
}

static Tensor *emit_step(Builder *b, MapCode code, Tensor *const *operands, int count, DType dtype) {
    Formula formula = {.map = {.operation_count = 1, .operations = {{code}}}, .dtypes = {dtype}};
    for (int i = 0; i < count; i++) formula.map.operations[0].operands[i] = (uint8_t)i;
    return emit_node(b, &op_map, operands, count, 1, &formula, sizeof formula)->outputs[0];
}

Tensor *emit_map(Builder *b, MapCode code, Tensor *const *operands, int count) {
    assert(count == map_arity(code));
    DType dtype = operands[count - 1]->dtype;
    for (int i = 0; i < count; i++) {
        DType wanted = code == MAP_WHERE && i == 0 ? DTYPE_BOOL : dtype;
        REQUIRE(b, operands[i]->dtype == wanted, "input %d is %s where %s is needed", i,
                dtype_name(operands[i]->declared), dtype_name(wanted));
    }
    REQUIRE(b, accepts(code, dtype), "it does not apply to %s", dtype_name(operands[count - 1]->declared));
    bool compares = code == MAP_EQUAL || code == MAP_LESS || code == MAP_LESS_EQUAL || code == MAP_IS_NAN;
    return emit_step(b, code, operands, count, compares ? DTYPE_BOOL : dtype);
}

Tensor *emit_cast(Builder *b, Tensor *x, DType dtype) {
    if (x->dtype == dtype) return x;
    // A fused operation's value is never stored, so a bool must be 0 or 1 already.
    if (dtype == DTYPE_BOOL) return MAP(b, NOT, MAP(b, EQUAL, x, emit_like(b, x, 0)));
    return emit_step(b, MAP_COPY, &x, 1, dtype);
}

void arrange_input(Builder *b, Node *node, int slot, AxisOrder order) {
    Tensor *x = node->inputs[slot];
    if (view_has_order(&x->view, order)) return;
    Tensor *copy = MAP(b, COPY, x);
    arrange_output(copy->producer, 0, order);
    node_set_input(node, slot, copy);
}

Tensor *emit_scaled(Builder *b, Tensor *x, double factor) {
    return factor == 1 ? x : MAP(b, MUL, x, emit_like(b, x, factor));
}

Tensor *emit_shifted(Builder *b, Tensor *x, double addend) { return MAP(b, ADD, x, emit_like(b, x, addend)); }

// NULL where there is no short cut.
static Tensor *simple_power(Builder *b, Tensor *x, double n) {
    if (n == 0.5) return MAP(b, SQRT, x);
    if (n == 1) return x;
    if (n == 2) return square(b, x);
    if (n == 3) return MAP(b, MUL, square(b, x), x);
    return n == 4 ? square(b, square(b, x)) : NULL;
}

Tensor *emit_power(Builder *b, Tensor *x, Tensor *exponent) {
    double n;
    if (x->dtype == DTYPE_F32 && exponent->shape.rank <= x->shape.rank && builder_is_number(b, exponent, &n)) {
        Tensor *y = simple_power(b, x, fabs(n));
        if (y) return n < 0 ? MAP(b, DIV, emit_float(b, 1), y) : y;
    }
    if (x->dtype == exponent->dtype) return MAP(b, POW, x, exponent);
    return emit_cast(b, MAP(b, POW, emit_cast(b, x, DTYPE_F32), emit_cast(b, exponent, DTYPE_F32)), x->dtype);
}
