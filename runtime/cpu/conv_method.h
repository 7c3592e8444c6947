// runtime/cpu/conv_method.h: one way of computing a convolution and its gradients.
#pragma once

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/conv.h"

// Which of y, x and w is computed from the other two.
typedef enum ConvDirection { CONV_FORWARD, CONV_INPUT_GRADIENT, CONV_WEIGHT_GRADIENT, CONV_DIRECTIONS } ConvDirection;

// One convolution, as a method sees it. No operand is empty.
typedef struct Conv {
    Cpu *cpu;
    const ConvParams *params;
    ConvDirection direction;
    int64_t group_width; // see kernels/indirect.h
    void *plan;          // set by prepare
    float *x, *w, *y;    // or their gradients; set for each run
} Conv;

typedef struct ConvMethod {
    const char *name;
    Error *(*prepare)(Conv *conv);
    void (*run)(const Conv *conv);
} ConvMethod;

// The state of a convolution kernel's launch.
typedef struct ConvChoice {
    const ConvMethod *method; // NULL where an input is empty
    Conv conv;
} ConvChoice;
