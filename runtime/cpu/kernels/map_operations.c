// The arithmetic of each elementwise code.
#include <assert.h>

#include "runtime/cpu/kernels/functions.h"
#include "runtime/cpu/kernels/map.h"

// 1 where the mask is true, and else 0.
ALWAYS_INLINE Vec truth(Mask mask) { return (Vec)(mask & (Mask)vec_all(1)); }

// Scaled by 2^126, every number but zero is at least 1 in size.
ALWAYS_INLINE Vec vec_sign(Vec x) { return vec_larger(vec_all(-1), vec_smaller(vec_all(1), x * 0x1p126F)); }

ALWAYS_INLINE Vec vec_floor(Vec x) { return vec_round(x) - truth(vec_round(x) > x); }
ALWAYS_INLINE Vec vec_ceil(Vec x) { return -vec_floor(-x); }

// For a small quotient, float64 is exact and quick. fmodf works on the bits, so it needs denormal numbers flushed.
static float truncated_mod(float a, float b) {
    double ratio = (double)a / b;
    if (fabs(ratio) < 0x1p24 && isfinite(b)) return copysignf((float)(a - (double)(int)ratio * b), a);
    return scalar_flush(fmodf(scalar_flush(a), scalar_flush(b)));
}

// The remainder with the divisor's sign.
static float floored_mod(float a, float b) {
    float rest = truncated_mod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static bool has_huge_angle(const float *x, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; i++) found |= fabsf(x[i]) >= HUGE_ANGLE;
    return found;
}

// In one loop, each vector's operations form so long a chain that the CPU cannot overlap enough vectors.
// `addend` is added to x first, unless it is NULL.
ALWAYS_INLINE void tanh_in_passes(float *y, const float *x, const float *addend, int64_t count) {
    enum { MOST = MAP_BLOCK / VECTOR_FLOATS };
    Vec inputs[MOST], values[MOST], powers[MOST];
    const int64_t vectors = count / VECTOR_FLOATS;
    for (int64_t i = 0; i < vectors; i++) {
        Vec input = vec_load(x + i * VECTOR_FLOATS);
        inputs[i] = addend ? input + vec_load(addend + i * VECTOR_FLOATS) : input;
        Vec size = vec_abs(inputs[i]), shifted = vec_exp_capped_shift(size + size);
        values[i] = vec_exp_rest(size + size, shifted);
        powers[i] = vec_exp_power(shifted);
    }
    for (int64_t i = 0; i < vectors; i++) values[i] = vec_polynomial(values[i], EXP_TERMS) * powers[i];
    for (int64_t i = 0; i < vectors; i++) vec_store(y + i * VECTOR_FLOATS, vec_tanh_finish(inputs[i], values[i]));
}

// Each case below is one loop, which fills y and returns. In VECTORS, A to D are the current vectors of the operands.
// ELEMENTS is for what has no vector form, and indexes the operands by i.
#define A vec_load(a + i)
#define B vec_load(b + i)
#define C vec_load(c + i)
#define D vec_load(d + i)
#define VECTORS(formula)                                                                                               \
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i += VECTOR_FLOATS) vec_store(y + i, formula);              \
    return
#define ELEMENTS(formula)                                                                                              \
    for (int64_t i = 0; i < count; i++) y[i] = (formula);                                                              \
    return
#define ANGLES(on_vectors, on_elements)                                                                                \
    if (has_huge_angle(a, count)) {                                                                                    \
        ELEMENTS(on_elements);                                                                                         \
    }                                                                                                                  \
    VECTORS(on_vectors)

void map_operate_on_floats(MapCode code, float *y, const void *const x[MAP_MAX_ARITY], int64_t count) {
    const float *a = x[0], *b = x[1], *c = x[2], *d = x[3];
    switch (code) {
    case MAP_COPY: VECTORS(A);
    case MAP_NEG: VECTORS(-A);
    case MAP_ABS: VECTORS(vec_abs(A));
    case MAP_SIGN: VECTORS(vec_sign(A));
    case MAP_RELU: VECTORS(vec_larger(vec_all(0), A));
    case MAP_SQRT: VECTORS(vec_sqrt(A));
    case MAP_EXP: VECTORS(vec_exp(A));
    case MAP_LOG: VECTORS(vec_log(A));
    case MAP_TANH: tanh_in_passes(y, a, NULL, count); return;
    case MAP_SIGMOID: VECTORS(vec_sigmoid(A));
    case MAP_SOFTPLUS: VECTORS(vec_softplus(A));
    case MAP_ERF: VECTORS(vec_erf(A));
    case MAP_GELU: VECTORS(vec_gelu(A));
    case MAP_GELU_SLOPE: VECTORS(vec_gelu_slope(A));
    case MAP_GELU_TANH: VECTORS(vec_gelu_tanh(A));
    case MAP_GELU_TANH_SLOPE: VECTORS(vec_gelu_tanh_slope(A));
    case MAP_HARD_SWISH: VECTORS(A * vec_smaller(vec_all(6), vec_larger(vec_all(0), A + 3)) * (1 / 6.F));
    case MAP_HARD_SWISH_SLOPE: VECTORS(vec_where(vec_abs(A) >= 3, truth(A > 0), A * (1 / 3.F) + 0.5F));
    case MAP_GATE: VECTORS((Vec)((A > 0) & (Mask)B));
    case MAP_NOT: VECTORS(truth(A == 0));
    case MAP_IS_NAN: VECTORS(truth(~(vec_abs(A) >= 0)));
    case MAP_ADD: VECTORS(A + B);
    case MAP_SUB: VECTORS(A - B);
    case MAP_MUL: VECTORS(A * B);
    case MAP_DIV: VECTORS(A / B);
    case MAP_MIN: VECTORS(vec_min(A, B));
    case MAP_MAX: VECTORS(vec_max(A, B));
    case MAP_EQUAL: VECTORS(truth(A == B));
    case MAP_LESS: VECTORS(truth(A < B));
    case MAP_LESS_EQUAL: VECTORS(truth(A <= B));
    case MAP_AND: VECTORS(truth((A != 0) & (B != 0)));
    case MAP_OR: VECTORS(truth((A != 0) | (B != 0)));
    case MAP_XOR: VECTORS(truth((A != 0) ^ (B != 0)));
    case MAP_WHERE: VECTORS(vec_where(A != 0, B, C));
    case MAP_NORMALIZE: VECTORS(vec_fma(A - B, C, D));
    case MAP_FLOOR: VECTORS(vec_floor(A));
    case MAP_CEIL: VECTORS(vec_ceil(A));
    case MAP_ROUND: ELEMENTS(nearbyintf(a[i]));
    case MAP_POW: VECTORS(vec_pow(A, B));
    case MAP_SIN: ANGLES(vec_sin(A), scalar_sin(a[i]));
    case MAP_COS: ANGLES(vec_cos(A), scalar_cos(a[i]));
    case MAP_TAN: ANGLES(vec_sin(A) / vec_cos(A), scalar_tan(a[i]));
    // Speed matters less for the rest: models use them on small tensors, or on constants.
    case MAP_ASIN: ELEMENTS(scalar_asin(a[i]));
    case MAP_ACOS: ELEMENTS(scalar_acos(a[i]));
    case MAP_ATAN: ELEMENTS(scalar_atan(a[i]));
    case MAP_SINH: ELEMENTS(scalar_sinh(a[i]));
    case MAP_COSH: ELEMENTS(scalar_cosh(a[i]));
    case MAP_ASINH: ELEMENTS(scalar_asinh(a[i]));
    case MAP_ACOSH: ELEMENTS(scalar_acosh(a[i]));
    case MAP_ATANH: ELEMENTS(scalar_atanh(a[i]));
    case MAP_MOD: ELEMENTS(floored_mod(a[i], b[i]));
    case MAP_FMOD: ELEMENTS(truncated_mod(a[i], b[i]));
    case MAP_CODE_COUNT: assert(!"not a code");
    }
}

void map_add_and_activate(MapCode activation, float *y, const void *const x[MAP_MAX_ARITY], int64_t count) {
    const float *a = x[0], *b = x[1];
    assert(b);
    if (activation == MAP_RELU) {
        VECTORS(vec_larger(vec_all(0), A + B));
    }
    tanh_in_passes(y, a, b, count);
}

// Integers wrap, and dividing by zero gives zero, so that no data can trap.
static int64_t negated(int64_t a) { return (int64_t)(0 - (uint64_t)a); }
static int64_t sign_of(int64_t a) { return min64(max64(a, -1), 1); }

static int64_t quotient(int64_t a, int64_t b) {
    if (b == 0) return 0;
    return b == -1 ? negated(a) : a / b; // INT64_MIN / -1 would trap
}

static int64_t remainder_of(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

static int64_t floored_remainder(int64_t a, int64_t b) {
    int64_t rest = remainder_of(a, b);
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t left = (uint64_t)exponent; left > 0; left >>= 1, square *= square)
        if (left & 1) result *= square;
    return (int64_t)result;
}

void map_operate_on_integers(MapCode code, int64_t *y, const void *const x[MAP_MAX_ARITY], int64_t count) {
    const int64_t *a = x[0], *b = x[1], *c = x[2];
    switch (code) {
    case MAP_COPY: ELEMENTS(a[i]);
    case MAP_NEG: ELEMENTS(negated(a[i]));
    case MAP_ABS: ELEMENTS(a[i] < 0 ? negated(a[i]) : a[i]);
    case MAP_SIGN: ELEMENTS(sign_of(a[i]));
    case MAP_RELU: ELEMENTS(max64(a[i], 0));
    case MAP_NOT: ELEMENTS(~a[i]);
    case MAP_ADD: ELEMENTS((int64_t)((uint64_t)a[i] + (uint64_t)b[i]));
    case MAP_SUB: ELEMENTS((int64_t)((uint64_t)a[i] - (uint64_t)b[i]));
    case MAP_MUL: ELEMENTS((int64_t)((uint64_t)a[i] * (uint64_t)b[i]));
    case MAP_DIV: ELEMENTS(quotient(a[i], b[i]));
    case MAP_POW: ELEMENTS(power(a[i], b[i]));
    case MAP_MIN: ELEMENTS(min64(a[i], b[i]));
    case MAP_MAX: ELEMENTS(max64(a[i], b[i]));
    case MAP_MOD: ELEMENTS(floored_remainder(a[i], b[i]));
    case MAP_FMOD: ELEMENTS(remainder_of(a[i], b[i]));
    case MAP_EQUAL: ELEMENTS(a[i] == b[i]);
    case MAP_LESS: ELEMENTS(a[i] < b[i]);
    case MAP_LESS_EQUAL: ELEMENTS(a[i] <= b[i]);
    case MAP_AND: ELEMENTS(a[i] & b[i]);
    case MAP_OR: ELEMENTS(a[i] | b[i]);
    case MAP_XOR: ELEMENTS(a[i] ^ b[i]);
    case MAP_WHERE: ELEMENTS(a[i] ? b[i] : c[i]);
    default: assert(!"the compiler lets no other code have integers");
    }
}
