// runtime/cpu/conv_method.h: one way of computing a convolution and its gradients.
#pragma once

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/window_cut.h"
#include "runtime/kernels/conv.h"

// Which of y, x and w is computed from the other two.
typedef enum ConvDirection { CONV_FORWARD, CONV_INPUT_GRADIENT, CONV_WEIGHT_GRADIENT, CONV_DIRECTIONS } ConvDirection;

// One convolution, as a method sees it. No operand is empty.
typedef struct Conv {
    Cpu *cpu;
    const ConvParams *params;
    ConvDirection direction;
    void *plan;       // set by prepare
    float *x, *w, *y; // or their gradients; set for each run
} Conv;

typedef struct ConvMethod {
    const char *name;
    Error *(*prepare)(Conv *conv); // leaves the plan NULL for a shape that the method cannot do well
    void (*run)(const Conv *conv);
    void (*release)(void *plan); // optional
} ConvMethod;

// The state of a convolution kernel's launch.
typedef struct ConvChoice {
    const ConvMethod *method; // NULL where an input is empty
    Conv conv;
} ConvChoice;

extern const ConvMethod onednn_conv;

// Cuts the pixels into pieces that are each worth a thread. For dw, every piece yields a whole gradient of its own, and
// those must be added up. So there the pieces are few and large.
WindowCut conv_cut(const Conv *conv);

// `parts` is `count` arrays of `floats` elements. Adds the later ones to the first, in order.
void conv_add_parts(Cpu *cpu, float *parts, int64_t count, int64_t floats);

// A weight gradient in shared scratch, as `count` parts that add up to it. So that tasks can share a part, each group's
// channels are cut into ranges called strips. A part is [groups, strips], and a strip is [taps, its channels, filters].
typedef struct GradientParts {
    int64_t count;
    int64_t strip_channels, strips;
} GradientParts;

// The size of all the parts together.
int64_t gradient_parts_floats(const Conv *conv, const GradientParts *parts);
float *gradient_parts_strip(const Conv *conv, const GradientParts *parts, int64_t part, int64_t group, int64_t strip);
// Writes the sum of the parts to dw.
void gradient_parts_finish(const Conv *conv, const GradientParts *parts);
