// One elementwise operation on int64, an element to a thread.
#include "runtime/kernels/map.h"

#define LEAST_INTEGER (-0x7FFFFFFFFFFFFFFFL - 1)

FUNCTION long times(long a, long b) { return (long)((uint64_t)a * (uint64_t)b); } // wraps

FUNCTION long remainder_of(long a, long b, bool has_sign_of_divisor) {
    long rest = b >= -1 && b <= 1 ? 0 : a % b;
    return has_sign_of_divisor && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

FUNCTION long power_of(long base, long exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    long power = 1;
    for (; exponent != 0; exponent /= 2) {
        if (exponent % 2) power = times(power, base);
        base = times(base, base);
    }
    return power;
}

FUNCTION long operate(long code, long a, long b, long c) {
    switch (code) {
    case MAP_NEG: return times(a, -1);
    case MAP_ABS: return times(a, (a > 0) - (a < 0)); // Oclgrind lacks the instruction that the usual form becomes
    case MAP_SIGN: return (a > 0) - (a < 0);
    case MAP_RELU: return a < 0 ? 0 : a;
    case MAP_NOT: return ~a;
    case MAP_ADD: return (long)((uint64_t)a + (uint64_t)b);
    case MAP_SUB: return (long)((uint64_t)a - (uint64_t)b);
    case MAP_MUL: return times(a, b);
    case MAP_DIV: return b >= -1 && b <= 1 ? times(a, b) : a / b;
    case MAP_POW: return power_of(a, b);
    case MAP_MIN: return a < b ? a : b;
    case MAP_MAX: return a > b ? a : b;
    case MAP_MOD:
    case MAP_FMOD: return remainder_of(a, b, code == MAP_MOD);
    case MAP_EQUAL: return a == b;
    case MAP_LESS: return a < b;
    case MAP_LESS_EQUAL: return a <= b;
    case MAP_AND: return a & b;
    case MAP_OR: return a | b;
    case MAP_XOR: return a ^ b;
    case MAP_WHERE: return a ? b : c;
    default: return a; // MAP_COPY
    }
}

FUNCTION long read_integer(GLOBAL const uint8_t *x, long type, long at) {
    if (type == ELEMENT_INTEGER) return ((GLOBAL const long *)x)[at];
    if (type == ELEMENT_BOOL) return x[at];
    float value = ((GLOBAL const float *)x)[at];
    return fabsf(value) < 0x1p63F ? (long)value : LEAST_INTEGER;
}

FUNCTION void integer_map(const IntegerMapArguments a, LOCAL float *shared, GLOBAL const uint8_t *x0,
                          GLOBAL const uint8_t *x1, GLOBAL const uint8_t *x2, GLOBAL uint8_t *y) {
    long rest = thread_number(), at[INTEGER_MAP_OPERANDS] = {0, 0, 0, 0};
    if (rest >= a.count) return;
    UNROLL for (int axis = 0; axis < MOST_MAP_AXES; axis++) {
        if (axis >= a.axes) continue;
        long index = take_digit(&rest, a.lengths[axis]);
        UNROLL for (int i = 0; i < INTEGER_MAP_OPERANDS; i++) at[i] += index * a.strides[i][axis];
    }
    long result = operate(a.code, read_integer(x0, a.types[0], at[0]), read_integer(x1, a.types[1], at[1]),
                          read_integer(x2, a.types[2], at[2]));
    long type = a.types[INTEGER_MAP_INPUTS], place = at[INTEGER_MAP_INPUTS];
    if (type == ELEMENT_INTEGER) ((GLOBAL long *)y)[place] = result;
    if (type == ELEMENT_FLOAT) ((GLOBAL float *)y)[place] = (float)result;
    if (type == ELEMENT_BOOL) y[place] = result != 0;
}
