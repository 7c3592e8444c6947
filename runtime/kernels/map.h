// runtime/kernels/map.h: elementwise formulas, and copies between layouts.
#pragma once

#include <stdint.h>

// Name and number of operands. Bools are 0 and 1. WHERE is (condition, then, else); NORMALIZE is (a - b) * c + d;
// GATE is b where a > 0 and else 0; a _SLOPE is the function's derivative; MOD takes the divisor's sign and FMOD the
// dividend's.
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
    static const int arities[] = {MAP_CODES(MAP_ARITY)};
#undef MAP_ARITY
    return arities[code];
}

enum { MAP_MAX_ARITY = 4, MAP_MAX_INPUTS = 16, MAP_MAX_STEPS = 24, MAP_MAX_OUTPUTS = 6 };

// Values are numbered: the inputs, then the steps' results.
typedef struct MapStep {
    uint8_t code, operands[MAP_MAX_ARITY];
} MapStep;

// "Map": inputs -> outputs, which all have one shape that the inputs broadcast to. Each step rounds as it would alone.
// An output may lie exactly on an input. With an int64 operand there is one step, and it computes on int64.
typedef struct MapParams {
    uint8_t step_count;
    MapStep steps[MAP_MAX_STEPS];
    uint8_t results[MAP_MAX_OUTPUTS]; // the step behind each output, counted from 0
} MapParams;

// "Copy": (..., x) -> x, in the output's strides. Inputs before the last are not read.

// "Assemble": pieces -> a dense tensor. Piece i lies at starts[i], starts[i] + step, ... along the axis; what no piece
// covers is zero. Pieces do not overlap.
typedef struct AssembleParams {
    int64_t axis, size, step;
    int64_t starts[];
} AssembleParams;
