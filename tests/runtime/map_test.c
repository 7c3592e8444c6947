// Elementwise formulas: each code against libm, then the walk over strided operands.
#include "runtime/kernels/map.h"

#include <float.h>
#include <math.h>

#include "tests/support/hard_values.h"

TestSuite(map, .timeout = 120);

static double normal_share(double x) { return erfc(-x * M_SQRT1_2) / 2; }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double gelu_gate(double x) { return sigmoid(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); }

static double gelu_tanh_slope(double x) {
    return gelu_gate(x) * (1 + x * (1 - gelu_gate(x)) * 2 * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x));
}

static double floored_mod(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && signbit(rest) != signbit(b) ? rest + b : rest;
}

static double on_floats(MapCode code, double a, double b, double c, double d) {
    static double (*const in_libm[MAP_CODE_COUNT])(double) = {
        [MAP_ABS] = fabs,  [MAP_SQRT] = sqrt,   [MAP_EXP] = exp,     [MAP_LOG] = log,     [MAP_TANH] = tanh,
        [MAP_ERF] = erf,   [MAP_FLOOR] = floor, [MAP_CEIL] = ceil,   [MAP_ROUND] = rint,  [MAP_SIN] = sin,
        [MAP_COS] = cos,   [MAP_TAN] = tan,     [MAP_ASIN] = asin,   [MAP_ACOS] = acos,   [MAP_ATAN] = atan,
        [MAP_SINH] = sinh, [MAP_COSH] = cosh,   [MAP_ASINH] = asinh, [MAP_ACOSH] = acosh, [MAP_ATANH] = atanh,
    };
    switch (code) {
    case MAP_COPY: return a;
    case MAP_NEG: return -a;
    case MAP_SIGN: return isnan(a) ? a : (a > 0) - (a < 0);
    case MAP_RELU: return a < 0 ? 0 : a;
    case MAP_SIGMOID: return sigmoid(a);
    case MAP_SOFTPLUS: return a > 50 ? a : log1p(exp(a));
    case MAP_GELU: return a * normal_share(a);
    case MAP_GELU_SLOPE: return normal_share(a) + a * exp(-a * a / 2) / sqrt(2 * M_PI);
    case MAP_GELU_TANH: return a * gelu_gate(a);
    case MAP_GELU_TANH_SLOPE: return gelu_tanh_slope(a);
    case MAP_HARD_SWISH: return a * fmin(fmax(a + 3, 0), 6) / 6;
    case MAP_HARD_SWISH_SLOPE: return a <= -3 ? 0 : a >= 3 ? 1 : (2 * a + 3) / 6;
    case MAP_GATE: return a > 0 ? b : 0;
    case MAP_NOT: return a == 0;
    case MAP_IS_NAN: return isnan(a) != 0;
    case MAP_ADD: return a + b;
    case MAP_SUB: return a - b;
    case MAP_MUL: return a * b;
    case MAP_DIV: return a / b;
    case MAP_POW: return pow(a, b);
    case MAP_MIN: return isunordered(a, b) ? NAN : fmin(a, b);
    case MAP_MAX: return isunordered(a, b) ? NAN : fmax(a, b);
    case MAP_MOD: return floored_mod(a, b);
    case MAP_FMOD: return fmod(a, b);
    case MAP_EQUAL: return a == b;
    case MAP_LESS: return a < b;
    case MAP_LESS_EQUAL: return a <= b;
    case MAP_AND: return a != 0 && b != 0;
    case MAP_OR: return a != 0 || b != 0;
    case MAP_XOR: return (a != 0) != (b != 0);
    case MAP_WHERE: return a != 0 ? b : c;
    case MAP_NORMALIZE: return (a - b) * c + d;
    default: return in_libm[code](a);
    }
}

static double on_integers(MapCode code, double a, double b, double c) {
    switch (code) {
    case MAP_NOT: return -a - 1;
    case MAP_AND: return (int)a & (int)b;
    case MAP_OR: return (int)a | (int)b;
    case MAP_XOR: return (int)a ^ (int)b;
    case MAP_DIV:
    case MAP_MOD:
    case MAP_FMOD: return b == 0 ? 0 : trunc(on_floats(code, a, b, 0, 0));
    case MAP_POW: return a == 0 && b < 0 ? 0 : trunc(pow(a, b));
    default: return on_floats(code, a, b, c, 0);
    }
}

// The operands are the step's inputs, and room for its output.
static void check_step(MapCode code, TestOperand *operands, double scale) {
    MapParams params = {.operation_count = 1, .operations = {{code}}};
    int arity = map_arity(code);
    operands[arity] = test_output(operands->view);
    for (int i = 0; i < arity; i++) params.operations[0].operands[i] = (uint8_t)i;
    for (int64_t i = 0; i < shape_count(operands->view.shape); i++) {
        double x[MAP_MAX_ARITY] = {0};
        for (int j = 0; j < arity; j++) x[j] = operands[j].values[i];
        operands[arity].expected[i] = operands->view.dtype == DTYPE_I64
                                          ? on_integers(code, x[0], x[1], x[2])
                                          : (float)on_floats(code, x[0], x[1], x[2], x[3]);
    }
    double tolerance = operands->view.dtype == DTYPE_I64 ? 0 : 8 * FLT_EPSILON;
    expect_kernel(&(KernelCase){"Map", &params, arity, 1, operands, tolerance, scale, .is_one_of_many = true},
                  "code %d", code);
}

Test(map, every_code_on_floats) {
    static const double special[] = {0, -0.0, 1, -1, 0.5, 2.5, -3, 100, -100, INFINITY, -INFINITY, NAN};
    enum { SPECIALS = COUNT_OF(special) };
    for (MapCode code = 0; code < MAP_CODE_COUNT; code++) {
        TestOperand operands[MAP_MAX_ARITY + 1];
        for (int i = 0; i < map_arity(code); i++) operands[i] = test_input(FLOATS(SPECIALS * SPECIALS + 101));
        for (int i = 0; i < map_arity(code); i++)
            for (int j = 0; j < SPECIALS * SPECIALS; j++)
                operands[i].values[j] = special[i % 2 ? j / SPECIALS : j % SPECIALS];
        check_step(code, operands, 1);
    }
}

static const MapCode integer_codes[] = {
    MAP_COPY, MAP_NEG, MAP_ABS, MAP_SIGN, MAP_RELU,  MAP_NOT,  MAP_ADD, MAP_SUB,   MAP_MUL, MAP_DIV,        MAP_POW,
    MAP_MIN,  MAP_MAX, MAP_MOD, MAP_FMOD, MAP_EQUAL, MAP_LESS, MAP_AND, MAP_WHERE, MAP_OR,  MAP_LESS_EQUAL, MAP_XOR};

Test(map, every_code_on_integers) {
    for (int i = 0; i < COUNT_OF(integer_codes); i++) {
        TestOperand operands[MAP_MAX_ARITY + 1];
        for (int j = 0; j < map_arity(integer_codes[i]); j++) operands[j] = test_input(INTEGERS(1031));
        check_step(integer_codes[i], operands, 0);
    }
}

// Errors are relative down to `scale`, over magnitudes from 2^-30 to 2^`top` of either sign.
Test(map, functions_are_accurate) {
    static const struct {
        MapCode code;
        double top, scale;
    } rows[] = {
        {MAP_EXP, 6.6, 1e-31},        {MAP_LOG, 127, 0},         {MAP_TANH, 8, 0},
        {MAP_SIGMOID, 8, 1e-31},      {MAP_SOFTPLUS, 8, 1e-31},  {MAP_ERF, 8, 0},
        {MAP_GELU, 40, 0.5},          {MAP_GELU_SLOPE, 40, 0.5}, {MAP_GELU_TANH, 40, 0.5},
        {MAP_GELU_TANH_SLOPE, 40, 2},
    };
    enum { COUNT = 8001 };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        TestOperand operands[2];
        operands[0] = test_input(FLOATS(COUNT));
        for (int j = 0; j < COUNT; j++)
            operands->values[j] = (float)((j % 2 ? -1 : 1) * exp2(-30 + (30 + rows[i].top) * j / COUNT));
        check_step(rows[i].code, operands, rows[i].scale);
    }
}

Test(map, casts) {
    static const DType types[] = {DTYPE_F32, DTYPE_I64, DTYPE_BOOL};
    static const MapParams copy = {.operation_count = 1, .operations = {{MAP_COPY}}};
    for (int from = 0; from < COUNT_OF(types); from++) {
        for (int to = 0; to < COUNT_OF(types); to++) {
            TestOperand operands[] = {test_input(test_view(types[from], SHAPE(37, 19), LAYOUT_LAST_TWO_SWAPPED)),
                                      test_output(view_row_major(types[to], SHAPE(37, 19)))};
            for (int i = 0; i < 37 * 19; i++) {
                double x = operands->values[i] *= types[from] == DTYPE_F32 ? 8 : 1;
                operands[1].expected[i] = types[to] == DTYPE_F32 ? x : types[to] == DTYPE_I64 ? trunc(x) : x != 0;
            }
            expect_kernel(&(KernelCase){"Map", &copy, 1, 1, operands}, "type %d to %d", from, to);
        }
    }
}

static double broadcast_value(const TestOperand *operand, Shape shape, int64_t index) {
    View own = view_row_major(DTYPE_F32, operand->view.shape), spread = view_broadcast(&own, shape);
    int64_t at = 0;
    for (int64_t axis = shape.rank - 1; axis >= 0; index /= shape.dims[axis--])
        at += index % shape.dims[axis] * spread.strides[axis];
    return operand->values[at];
}

static View any_view(DType dtype, Shape shape, bool broadcasts) {
    for (int axis = 0; axis < shape.rank && broadcasts; axis++)
        if (test_below(2)) shape.dims[axis] = 1;
    if (broadcasts && shape.rank && shape.dims[0] == 1) shape = shape_remove(shape, 0);
    return test_view(dtype, shape, test_below(2) ? LAYOUT_ROW_MAJOR : (Layout)test_below(LAYOUT_COUNT));
}

// From (a, b, c, flag): p = a * b, p < c, and a + (flag ? p : c). Either float result may lie on a.
static void check_formula(Shape shape, int round) {
    static const MapParams formula = {
        4, {{MAP_MUL, {0, 1}}, {MAP_LESS, {4, 2}}, {MAP_WHERE, {3, 4, 2}}, {MAP_ADD, {0, 6}}}, {0, 1, 3}};
    TestOperand operands[7];
    for (int i = 0; i < 7; i++) {
        View view = any_view(i == 3 || i == 5 ? DTYPE_BOOL : DTYPE_F32, shape, i > 0 && i < 4);
        operands[i] = i < 4 ? test_input(view) : test_output(view);
    }
    if (round % 3) {
        TestOperand *in_place = &operands[round % 3 == 1 ? 4 : 6];
        in_place->view = operands->view;
        in_place->lies_on = operands;
    }
    for (int64_t i = 0; i < shape_count(shape); i++) {
        float x[4];
        for (int j = 0; j < 4; j++) x[j] = (float)broadcast_value(&operands[j], shape, i);
        float product = x[0] * x[1];
        operands[4].expected[i] = product;
        operands[5].expected[i] = product < x[2];
        operands[6].expected[i] = x[0] + (x[3] != 0 ? product : x[2]);
    }
    expect_kernel(&(KernelCase){"Map", &formula, 4, 3, operands}, "%s, round %d", shape_text(shape).chars, round);
}

Test(map, formulas_over_any_layouts) {
    const Shape shapes[] = {{0},
                            SHAPE(1),
                            SHAPE(17),
                            SHAPE(1041),
                            SHAPE(3, 0),
                            SHAPE(16, 32),
                            SHAPE(5, 515),
                            SHAPE(411, 3),
                            SHAPE(45, 24),
                            SHAPE(3, 7, 1, 33),
                            SHAPE(2, 3, 2, 2, 3, 2, 2, 4)};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int round = 0; round < 12; round++) check_formula(shapes[i], round);
    for (int round = 0; round < 3; round++) check_formula(SHAPE(3, 97, 131), round);    // several tasks
    for (int round = 0; round < 40; round++) check_formula(SHAPE(2, 19, 35, 9), round); // patches, with ragged edges
}

static void check_bits_of_step(MapCode code, TestOperand *operands, DType result) {
    MapParams params = {.operation_count = 1, .operations = {{code}}};
    int arity = map_arity(code);
    for (int i = 0; i < arity; i++) params.operations[0].operands[i] = (uint8_t)i;
    operands[arity] = test_output(view_row_major(result, operands->view.shape));
    expect_kernel(&(KernelCase){"Map", &params, arity, 1, operands, .only_bits = true}, "code %d, from %s to %s", code,
                  dtype_name(operands->view.dtype), dtype_name(result));
}

static void check_bits_on_hard_values(MapCode code, DType dtype, DType result) {
    TestOperand operands[MAP_MAX_ARITY + 1];
    for (int i = 0; i < map_arity(code); i++) operands[i] = test_hard_input(view_row_major(dtype, SHAPE(4001)));
    check_bits_of_step(code, operands, result);
}

Test(map, hard_values_give_the_reference_bits) {
    static const DType types[] = {DTYPE_F32, DTYPE_I64, DTYPE_BOOL};
    for (MapCode code = 0; code < MAP_CODE_COUNT; code++) check_bits_on_hard_values(code, DTYPE_F32, DTYPE_F32);
    for (int i = 0; i < COUNT_OF(integer_codes); i++) check_bits_on_hard_values(integer_codes[i], DTYPE_I64, DTYPE_I64);
    for (int from = 0; from < COUNT_OF(types); from++)
        for (int to = 0; to < COUNT_OF(types); to++) check_bits_on_hard_values(MAP_COPY, types[from], types[to]);
}

// The CPU does these pairs in one go.
Test(map, a_sum_and_its_activation_give_the_reference_bits) {
    static const MapCode activations[] = {MAP_RELU, MAP_TANH};
    const Shape shapes[] = {SHAPE(1, 5), SHAPE(24, 64), SHAPE(3, 1201)};
    for (int i = 0; i < COUNT_OF(activations); i++) {
        for (int round = 0; round < 2 * COUNT_OF(shapes); round++) {
            Shape shape = shapes[round / 2];
            MapParams formula = {2, {{MAP_ADD, {0, 1}}, {activations[i], {2}}}, {1}};
            TestOperand operands[] = {test_hard_input(view_row_major(DTYPE_F32, shape)),
                                      test_hard_input(FLOATS(shape.dims[1])),
                                      test_output(view_row_major(DTYPE_F32, shape))};
            if (round % 2) operands[2].lies_on = operands;
            expect_kernel(&(KernelCase){"Map", &formula, 2, 1, operands, .only_bits = true}, "%d, round %d", i, round);
        }
    }
}

// See runtime/kernels/arithmetic.h.
Test(map, products_near_the_smallest_normal_number) {
#ifdef __aarch64__
    const double in_the_window = 0;
#else
    const double in_the_window = FLT_MIN;
#endif
    const struct {
        double a, b, product;
    } rows[] = {
        {1, 1, FLT_MIN},
        {1 + 0x1p-23, 1 - 0x1p-23, in_the_window},        // 1 - 2^-46
        {18631 * 0x1p-14, 1801 * 0x1p-11, in_the_window}, // 1 - 2^-25, its very edge
        {1 + 0x1p-12, 1 - 0x1p-12, 0},                    // 1 - 2^-24
    };
    static const MapParams multiply = {.operation_count = 1, .operations = {{MAP_MUL, {0, 1}}}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        TestOperand operands[] = {test_input(FLOATS(1)), test_input(FLOATS(1)), test_output(FLOATS(1))};
        operands[0].values[0] = rows[i].a * 0x1p-63;
        operands[1].values[0] = rows[i].b * 0x1p-63;
        operands[2].expected[0] = rows[i].product;
        expect_kernel(&(KernelCase){"Map", &multiply, 2, 1, operands}, "row %d", i);
    }
}

// One huge angle sends its whole block down the scalar path, so hard values seldom reach the vector one.
Test(map, moderate_angles_give_the_reference_bits) {
    for (MapCode code = MAP_SIN; code <= MAP_TAN; code++) {
        TestOperand angles = test_hard_input(FLOATS(4001));
        for (int i = 0; i < 4001; i++) angles.values[i] = fmod(angles.values[i], 0x1p20);
        TestOperand operands[2] = {angles};
        check_bits_of_step(code, operands, DTYPE_F32);
    }
}

// Up to five short axes, in any order, as complex numbers bring.
Test(map, short_rows_give_the_reference_bits) {
    const MapParams formula = {2, {{MAP_MUL, {0, 1}}, {MAP_SUB, {2, 0}}}, {1, 0}};
    for (int round = 0; round < 40; round++) {
        Shape shape =
            SHAPE(1 + test_below(4), 1 + test_below(round % 2 ? 300 : 5), 1 + test_below(7), 1 + test_below(13), 2);
        TestOperand operands[4];
        for (int i = 0; i < COUNT_OF(operands); i++) {
            View view = any_view(DTYPE_F32, shape, i < 2);
            operands[i] = i < 2 ? test_hard_input(view) : test_output(view);
        }
        expect_kernel(&(KernelCase){"Map", &formula, 2, 2, operands, .only_bits = true, .is_one_of_many = true},
                      "round %d", round);
    }
}

Test(map, random_formulas_give_the_reference_bits) {
    for (int round = 0; round < 60; round++) {
        int inputs = 1 + (int)test_below(5), outputs = 1 + (int)test_below(MAP_MAX_OUTPUTS);
        MapParams formula = {.operation_count = (uint8_t)(1 + test_below(MAP_MAX_OPERATIONS))};
        for (int i = 0; i < formula.operation_count; i++) {
            MapOperation *operation = &formula.operations[i];
            operation->code = (uint8_t)test_below(MAP_CODE_COUNT);
            for (int j = 0; j < map_arity(operation->code); j++)
                operation->operands[j] = (uint8_t)test_below(inputs + i);
        }
        for (int i = 0; i < outputs; i++) formula.results[i] = (uint8_t)test_below(formula.operation_count);
        Shape shape = SHAPE(1 + test_below(3), 1 + test_below(40), 1 + test_below(40));
        TestOperand operands[5 + MAP_MAX_OUTPUTS];
        for (int i = 0; i < inputs + outputs; i++) {
            View view = any_view(test_below(5) ? DTYPE_F32 : DTYPE_BOOL, shape, i < inputs);
            operands[i] = i < inputs ? test_hard_input(view) : test_output(view);
        }
        expect_kernel(
            &(KernelCase){"Map", &formula, inputs, outputs, operands, .only_bits = true, .is_one_of_many = true},
            "round %d", round);
    }
}
