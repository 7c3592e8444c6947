// runtime/kernels/optimizer.h: kernels that update the weights. Their tensors are flat slices of a weight.
#pragma once

#include <stdint.h>

// Norms are summed block by block, so slices of a weight end on multiples of this many elements.
enum { NORM_BLOCK = 4096 };

typedef enum OptimizerKind {
    OPTIMIZER_SGD,
    OPTIMIZER_ADAM,
    OPTIMIZER_ADAMW,
    OPTIMIZER_LAMB,
    OPTIMIZER_RMSPROP,
    OPTIMIZER_ADAGRAD,
    OPTIMIZER_MUON
} OptimizerKind;

// What changes from step to step.
typedef struct UpdateSettings {
    float rate;                                // the learning rate
    float clip;                                // the factor by which clipping shrinks the gradient; 1 for none
    float first_correction, second_correction; // Adam's bias corrections: 1 - beta1^step and 1 - beta2^step
} UpdateSettings;

// "Update": one step of the optimizer. Its outputs are read as well as written, and a state that it does not use is
// empty. LAMB leaves the weight alone, and Muon only decays it. Both overwrite the gradient with the direction, for
// "Descend".
//
// Each param is first rounded to float32. 1 - beta1 and 1 - beta2 are formed in float64, and then rounded. With w the
// weight, m the first state and v the second, and a missing state taken as 0:
//
//     g = gradient * (clip * gradient_scale)
//     g = fma(w, weight_decay, g)                         except in AdamW, LAMB and Muon
//
//     SGD       m = fma(m, momentum, g)                   direction = nesterov ? fma(m, momentum, g) : m
//     Muon      m = fma(g - m, 1 - beta1, m)              direction = fma(m - g, beta1, g)
//     Adagrad   m = fma(g, g, m)                          direction = g / (sqrt(m) + eps)
//     RMSprop   m = fma(g * g, 1 - beta2, m * beta2)      direction = g / (sqrt(m) + eps)
//     Adam, AdamW and LAMB
//               m = fma(g - m, 1 - beta1, m)
//               v = fma(g * g, 1 - beta2, v * beta2)
//               direction = (m * (1 / first_correction)) / fma(sqrt(v), 1 / sqrt(second_correction), eps)
//
//     direction = fma(w, weight_decay, direction)         only in AdamW and LAMB
//     w = fma(direction, -rate, w)                        in Muon, with w * weight_decay for the direction
enum {
    UPDATE_SETTINGS, // an UpdateSettings
    UPDATE_GRADIENT,
    UPDATE_WEIGHT,       // output
    UPDATE_FIRST_STATE,  // output: the momentum, Adam's first moment, or RMSprop's and Adagrad's squared gradients
    UPDATE_SECOND_STATE, // output: Adam's second moment
};

typedef struct UpdateParams {
    OptimizerKind kind;
    int32_t nesterov;
    double weight_decay, momentum, beta1, beta2, eps; // RMSprop's alpha is beta2, and Muon's momentum is beta1
    double gradient_scale;                            // multiplies the gradient first
} UpdateParams;

// "Descend": weight = fma(direction, -rate, weight), where the rate is one float.
enum { DESCEND_RATE, DESCEND_DIRECTION, DESCEND_WEIGHT };

// "BlockSquares": the sum of the squares of every NORM_BLOCK elements of x. It is a blocked sum of products
// (see arithmetic.h) that stays in float64.
enum { BLOCK_SQUARES_X, BLOCK_SQUARES_SUMS };
