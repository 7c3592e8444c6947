// The parts of an elementwise chain on floats. map.c writes the function that strings them together, and defines AXES
// and OPERANDS. A thread computes a quad, which is up to four neighbours along the innermost axis.
#include "runtime/kernels/functions.h"

// Axis 0 is the innermost, and its length counts quads.
typedef struct MapArguments {
    long quads, row_length;
    Divisor lengths[AXES];
    long strides[OPERANDS][AXES];
} MapArguments;

typedef struct Quad {
    long index[AXES], count;
} Quad;

FUNCTION Quad own_quad(const MapArguments *a) {
    Quad quad;
    long rest = thread_number();
    UNROLL for (int axis = 0; axis < AXES; axis++) quad.index[axis] = take_digit(&rest, a->lengths[axis]);
    quad.index[0] *= 4;
    quad.count = a->row_length - quad.index[0];
    return quad;
}

FUNCTION long quad_offset(const Quad *quad, const long *strides) {
    long offset = 0;
    UNROLL for (int axis = 0; axis < AXES; axis++) offset += quad->index[axis] * strides[axis];
    return offset;
}

FUNCTION Four load_float(GLOBAL const float *x, const Quad *quad, const long *strides) {
    return load_four(x + quad_offset(quad, strides), strides[0], quad->count);
}

FUNCTION void store_float(GLOBAL float *y, const Quad *quad, const long *strides, Four four) {
    store_four(y + quad_offset(quad, strides), strides[0], quad->count, four);
}

FUNCTION Four load_uint8_t(GLOBAL const uint8_t *x, const Quad *quad, const long *strides) {
    Four four;
    x += quad_offset(quad, strides);
    UNROLL for (int i = 0; i < 4; i++) four.at[i] = i < quad->count && x[i * strides[0]] ? 1.F : 0.F;
    return four;
}

FUNCTION void store_uint8_t(GLOBAL uint8_t *y, const Quad *quad, const long *strides, Four four) {
    y += quad_offset(quad, strides);
    UNROLL for (int i = 0; i < 4; i++) {
        if (i < quad->count) y[i * strides[0]] = four.at[i] != 0;
    }
}

// NVIDIA's own negation and absolute value flush a denormal number, and these two must keep it.
#define SIGN_BIT 0x80000000U
FUNCTION float map_NEG(float a) { return float_of_bits(bits_of_float(a) ^ SIGN_BIT); }
FUNCTION float map_ABS(float a) { return float_of_bits(bits_of_float(a) & ~SIGN_BIT); }

FUNCTION float truth(bool holds) { return holds ? 1.F : 0.F; }
FUNCTION float map_COPY(float a) { return a; }
FUNCTION float map_RELU(float a) { return scalar_max(0, a); }
FUNCTION float map_HARD_SWISH(float a) { return a * scalar_min(6, scalar_max(0, a + 3)) * (1 / 6.F); }
FUNCTION float map_FLOOR(float a) { return floor(scalar_flush(a)); }
FUNCTION float map_CEIL(float a) { return ceil(scalar_flush(a)); }
FUNCTION float map_NOT(float a) { return truth(a == 0); }
FUNCTION float map_IS_NAN(float a) { return truth(a != a); }
FUNCTION float map_ADD(float a, float b) { return a + b; }
FUNCTION float map_SUB(float a, float b) { return a - b; }
FUNCTION float map_MUL(float a, float b) { return a * b; }
FUNCTION float map_DIV(float a, float b) { return a / b; }
FUNCTION float map_EQUAL(float a, float b) { return truth(a == b); }
FUNCTION float map_LESS(float a, float b) { return truth(a < b); }
FUNCTION float map_LESS_EQUAL(float a, float b) { return truth(a <= b); }
FUNCTION float map_AND(float a, float b) { return truth(a != 0 && b != 0); }
FUNCTION float map_OR(float a, float b) { return truth(a != 0 || b != 0); }
FUNCTION float map_XOR(float a, float b) { return truth((a != 0) != (b != 0)); }
FUNCTION float map_GATE(float a, float b) { return a > 0 ? b : 0; }
FUNCTION float map_WHERE(float a, float b, float c) { return a != 0 ? b : c; }
FUNCTION float map_NORMALIZE(float a, float b, float c, float d) { return fmaf(a - b, c, d); }

FUNCTION float map_SIGN(float a) {
    if (a > 0) return 1;
    return a < 0 ? -1 : scalar_flush(a);
}

FUNCTION float map_HARD_SWISH_SLOPE(float a) {
    if (a <= -3) return 0;
    return a >= 3 ? 1 : a * (1 / 3.F) + 0.5F;
}

// A remainder is exact in any precision. In float64, no step on the way to it is denormal.
FUNCTION float map_FMOD(float a, float b) {
    return scalar_flush((float)fmod((double)scalar_flush(a), (double)scalar_flush(b)));
}

FUNCTION float map_MOD(float a, float b) {
    float rest = map_FMOD(a, b);
    return (rest < 0 && b > 0) || (rest > 0 && b < 0) ? rest + b : rest;
}

#define map_ROUND rint
#define map_SQRT sqrtf
#define map_EXP scalar_exp
#define map_LOG scalar_log
#define map_TANH scalar_tanh
#define map_SIGMOID scalar_sigmoid
#define map_SOFTPLUS scalar_softplus
#define map_ERF scalar_erf
#define map_GELU scalar_gelu
#define map_GELU_SLOPE scalar_gelu_slope
#define map_GELU_TANH scalar_gelu_tanh
#define map_GELU_TANH_SLOPE scalar_gelu_tanh_slope
#define map_SIN scalar_sin
#define map_COS scalar_cos
#define map_TAN scalar_tan
#define map_ASIN scalar_asin
#define map_ACOS scalar_acos
#define map_ATAN scalar_atan
#define map_SINH scalar_sinh
#define map_COSH scalar_cosh
#define map_ASINH scalar_asinh
#define map_ACOSH scalar_acosh
#define map_ATANH scalar_atanh
#define map_POW scalar_pow
#define map_MIN scalar_min
#define map_MAX scalar_max
