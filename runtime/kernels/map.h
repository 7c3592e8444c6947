// runtime/kernels/map.h: elementwise formulas, and copies between layouts.
#pragma once

#include <stdint.h>

// The elementwise functions: a name, and a number of operands a, b, c and d. Bools count as 0 and 1.
// On floats, a name that functions.h defines means that formula. Of the others, these need saying:
//   WHERE             b where a is true, and else c
//   GATE              b where a > 0, and else +0
//   RELU              MAX(0, a)
//   NORMALIZE         fma(a - b, c, d)
//   HARD_SWISH        (a * MIN(6, MAX(0, a + 3))) * (1/6)
//   HARD_SWISH_SLOPE  0 up to a = -3, 1 from a = 3 on, and a * (1/3) + 1/2 in between
//   MOD, FMOD         the remainder, with the sign of the divisor (MOD) or of the dividend (FMOD)
// COPY, NEG, ABS, WHERE and GATE only move bits, so they keep a denormal number.
// Integers wrap, division truncates, dividing by 0 gives 0, and NOT, AND, OR and XOR work on each bit.
// clang-format off
#define MAP_CODES(X)                                                                                                   \
    X(COPY, 1) X(NEG, 1) X(ABS, 1) X(SIGN, 1) X(RELU, 1) X(SQRT, 1) X(EXP, 1) X(LOG, 1) X(TANH, 1) X(SIGMOID, 1)       \
    X(SOFTPLUS, 1) X(ERF, 1) X(GELU, 1) X(GELU_SLOPE, 1) X(GELU_TANH, 1) X(GELU_TANH_SLOPE, 1)                         \
    X(HARD_SWISH, 1) X(HARD_SWISH_SLOPE, 1)                                                                            \
    X(FLOOR, 1) X(CEIL, 1) X(ROUND, 1) X(SIN, 1) X(COS, 1) X(TAN, 1) X(ASIN, 1) X(ACOS, 1) X(ATAN, 1)                  \
    X(SINH, 1) X(COSH, 1) X(ASINH, 1) X(ACOSH, 1) X(ATANH, 1) X(NOT, 1) X(IS_NAN, 1)                                   \
    X(ADD, 2) X(SUB, 2) X(MUL, 2) X(DIV, 2) X(POW, 2) X(MIN, 2) X(MAX, 2) X(MOD, 2) X(FMOD, 2)                         \
    X(EQUAL, 2) X(LESS, 2) X(LESS_EQUAL, 2) X(AND, 2) X(OR, 2) X(XOR, 2) X(GATE, 2)                                    \
    X(WHERE, 3) X(NORMALIZE, 4)
// clang-format on

#define MAP_ENUMERATOR(name, arity) MAP_##name,
typedef enum MapCode { MAP_CODES(MAP_ENUMERATOR) MAP_CODE_COUNT } MapCode;
#undef MAP_ENUMERATOR

static inline int map_arity(MapCode code) {
#define MAP_ARITY(name, arity) arity,
    const int arities[] = {MAP_CODES(MAP_ARITY)}; // not static, which OpenCL C forbids
#undef MAP_ARITY
    return arities[code];
}

enum { MAP_MAX_ARITY = 4, MAP_MAX_INPUTS = 16, MAP_MAX_OPERATIONS = 24, MAP_MAX_OUTPUTS = 6 };

// One function, applied to numbered values. The kernel's inputs have the first numbers, and the operations' results
// the following ones. With inputs x and y, relu(x * y) is {MAP_MUL, {0, 1}} and then {MAP_RELU, {2}}.
typedef struct MapOperation {
    uint8_t code, operands[MAP_MAX_ARITY];
} MapOperation;

// "Map": runs a chain of operations on any number of inputs. The outputs all have one shape, to which the inputs
// broadcast. Each operation rounds as it would alone. An output may have exactly the memory of an input.
// With an int64 operand there is only one operation, and it computes on int64. A float becomes an int64 by truncation,
// or INT64_MIN if it is NaN or out of range. A value becomes a bool by comparison with 0.
typedef struct MapParams {
    uint8_t operation_count;
    MapOperation operations[MAP_MAX_OPERATIONS];
    uint8_t results[MAP_MAX_OUTPUTS]; // for each output, the index in `operations` of the one that computes it
} MapParams;

// "Copy": copies its last input to its one output, which may have other strides. Earlier inputs are not read.

// "Assemble": copies its inputs, the pieces, into one dense output. Along the axis, piece i goes to starts[i],
// starts[i] + stride, and so on. Pieces do not overlap, and what none of them covers is zero.
typedef struct AssembleParams {
    int64_t axis, size, stride; // `size` is the output's length along the axis
#ifndef __CUDACC__              // C++ has no such member, and no GPU reads this one
    int64_t starts[];
#endif
} AssembleParams;
