// Elementwise formulas, one element at a time.
#include "runtime/kernels/map.h"

#include <assert.h>

#include "runtime/kernels/functions.h"
#include "runtime/reference/reference.h"

static float float_sign(float a) {
    if (a > 0) return 1;
    return a < 0 ? -1 : scalar_flush(a);
}

static float hard_swish_slope(float a) {
    if (a <= -3) return 0;
    return a >= 3 ? 1 : a * (1 / 3.F) + 0.5F;
}

static float float_fmod(float a, float b) { return scalar_flush(fmodf(scalar_flush(a), scalar_flush(b))); }

static float float_mod(float a, float b) {
    float rest = float_fmod(a, b);
    return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

static float on_floats(MapCode code, float a, float b, float c, float d) {
    switch (code) {
    case MAP_COPY: return a;
    case MAP_NEG: return -a;
    case MAP_ABS: return fabsf(a);
    case MAP_SIGN: return float_sign(a);
    case MAP_RELU: return scalar_max(0, a);
    case MAP_SQRT: return sqrtf(a);
    case MAP_EXP: return scalar_exp(a);
    case MAP_LOG: return scalar_log(a);
    case MAP_TANH: return scalar_tanh(a);
    case MAP_SIGMOID: return scalar_sigmoid(a);
    case MAP_SOFTPLUS: return scalar_softplus(a);
    case MAP_ERF: return scalar_erf(a);
    case MAP_GELU: return scalar_gelu(a);
    case MAP_GELU_SLOPE: return scalar_gelu_slope(a);
    case MAP_GELU_TANH: return scalar_gelu_tanh(a);
    case MAP_GELU_TANH_SLOPE: return scalar_gelu_tanh_slope(a);
    case MAP_SIN: return scalar_sin(a);
    case MAP_COS: return scalar_cos(a);
    case MAP_TAN: return scalar_tan(a);
    case MAP_ASIN: return scalar_asin(a);
    case MAP_ACOS: return scalar_acos(a);
    case MAP_ATAN: return scalar_atan(a);
    case MAP_SINH: return scalar_sinh(a);
    case MAP_COSH: return scalar_cosh(a);
    case MAP_ASINH: return scalar_asinh(a);
    case MAP_ACOSH: return scalar_acosh(a);
    case MAP_ATANH: return scalar_atanh(a);
    case MAP_HARD_SWISH: return a * scalar_min(6, scalar_max(0, a + 3)) * (1 / 6.F);
    case MAP_HARD_SWISH_SLOPE: return hard_swish_slope(a);
    case MAP_FLOOR: return floorf(scalar_flush(a));
    case MAP_CEIL: return ceilf(scalar_flush(a));
    case MAP_ROUND: return rintf(a);
    case MAP_NOT: return (float)(a == 0);
    case MAP_IS_NAN: return isnan(a) ? 1 : 0;
    case MAP_ADD: return a + b;
    case MAP_SUB: return a - b;
    case MAP_MUL: return a * b;
    case MAP_DIV: return a / b;
    case MAP_POW: return scalar_pow(a, b);
    case MAP_MIN: return scalar_min(a, b);
    case MAP_MAX: return scalar_max(a, b);
    case MAP_MOD: return float_mod(a, b);
    case MAP_FMOD: return float_fmod(a, b);
    case MAP_EQUAL: return (float)(a == b);
    case MAP_LESS: return (float)(a < b);
    case MAP_LESS_EQUAL: return (float)(a <= b);
    case MAP_AND: return (float)(a != 0 && b != 0);
    case MAP_OR: return (float)(a != 0 || b != 0);
    case MAP_XOR: return (float)((a != 0) != (b != 0));
    case MAP_GATE: return a > 0 ? b : 0;
    case MAP_WHERE: return a != 0 ? b : c;
    case MAP_NORMALIZE: return fmaf(a - b, c, d);
    default: assert(!"not a code"); return 0;
    }
}

// Unsigned arithmetic wraps, and signed arithmetic must not overflow.
static int64_t wrapped_product(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

static int64_t integer_quotient(int64_t a, int64_t b) { return b >= -1 && b <= 1 ? wrapped_product(a, b) : a / b; }
static int64_t integer_fmod(int64_t a, int64_t b) { return b >= -1 && b <= 1 ? 0 : a % b; }

static int64_t integer_mod(int64_t a, int64_t b) {
    int64_t rest = integer_fmod(a, b);
    return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

static int64_t integer_power(int64_t a, int64_t b) {
    if (b == 0) return 1;
    if (b < 0 && a != 1 && a != -1) return 0;
    return wrapped_product(integer_power(wrapped_product(a, a), b / 2), b % 2 ? a : 1);
}

static int64_t on_integers(MapCode code, int64_t a, int64_t b, int64_t c) {
    switch (code) {
    case MAP_COPY: return a;
    case MAP_NEG: return wrapped_product(a, -1);
    case MAP_ABS: return wrapped_product(a, a < 0 ? -1 : 1);
    case MAP_SIGN: return (a > 0) - (a < 0);
    case MAP_RELU: return a < 0 ? 0 : a;
    case MAP_NOT: return ~a;
    case MAP_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case MAP_SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case MAP_MUL: return wrapped_product(a, b);
    case MAP_DIV: return integer_quotient(a, b);
    case MAP_POW: return integer_power(a, b);
    case MAP_MIN: return a < b ? a : b;
    case MAP_MAX: return a > b ? a : b;
    case MAP_MOD: return integer_mod(a, b);
    case MAP_FMOD: return integer_fmod(a, b);
    case MAP_EQUAL: return a == b;
    case MAP_LESS: return a < b;
    case MAP_LESS_EQUAL: return a <= b;
    case MAP_AND: return a & b;
    case MAP_OR: return a | b;
    case MAP_XOR: return a ^ b;
    case MAP_WHERE: return a ? b : c;
    default: assert(!"the compiler lets no other code have integers"); return 0;
    }
}

// One element of an operand.
typedef struct Element {
    DType dtype;
    void *address;
} Element;

static Element element_of(const CpuLaunch *launch, int operand, int64_t index) {
    View view = view_broadcast(&launch->views[operand], launch->views[launch->input_count].shape);
    return (Element){view.dtype, (char *)launch->data[operand] + element_offset(&view, index) * dtype_size(view.dtype)};
}

static float read_float(Element x) { return x.dtype == DTYPE_F32 ? *(float *)x.address : (float)*(uint8_t *)x.address; }

static int64_t read_integer(Element x) {
    if (x.dtype == DTYPE_I64) return *(int64_t *)x.address;
    return fabsf(read_float(x)) < 0x1p63F ? (int64_t)read_float(x) : INT64_MIN;
}

static void write_float(Element y, float value) {
    if (y.dtype == DTYPE_F32) *(float *)y.address = value;
    if (y.dtype == DTYPE_BOOL) *(uint8_t *)y.address = value != 0;
}

static void write_integer(Element y, int64_t value) {
    if (y.dtype == DTYPE_I64)
        *(int64_t *)y.address = value;
    else
        write_float(y, (float)value);
}

static void map_floats(const CpuLaunch *launch, int64_t index) {
    const MapParams *params = launch->params;
    float values[MAP_MAX_INPUTS + MAP_MAX_OPERATIONS] = {0}, *results = values + launch->input_count;
    for (int i = 0; i < launch->input_count; i++) values[i] = read_float(element_of(launch, i, index));
    for (int i = 0; i < params->operation_count; i++) {
        const uint8_t *x = params->operations[i].operands;
        results[i] = on_floats(params->operations[i].code, values[x[0]], values[x[1]], values[x[2]], values[x[3]]);
    }
    for (int i = 0; i < launch->output_count; i++)
        write_float(element_of(launch, launch->input_count + i, index), results[params->results[i]]);
}

static void map_integers(const CpuLaunch *launch, int64_t index) {
    const MapOperation *operation = ((const MapParams *)launch->params)->operations;
    const uint8_t *x = operation->operands;
    int64_t values[MAP_MAX_INPUTS] = {0};
    for (int i = 0; i < launch->input_count; i++) values[i] = read_integer(element_of(launch, i, index));
    write_integer(element_of(launch, launch->input_count, index),
                  on_integers(operation->code, values[x[0]], values[x[1]], values[x[2]]));
}

static void run_map(const CpuLaunch *launch) {
    bool has_integers = false;
    for (int i = 0; i < launch->input_count + launch->output_count; i++)
        if (launch->views[i].dtype == DTYPE_I64) has_integers = true;
    int64_t count = shape_count(launch->views[launch->input_count].shape);
    for (int64_t index = 0; index < count; index++) {
        if (has_integers)
            map_integers(launch, index);
        else
            map_floats(launch, index);
    }
}

const CpuKernel reference_map_kernels[] = {
    {.name = "Map", .run = run_map},
    {0},
};
