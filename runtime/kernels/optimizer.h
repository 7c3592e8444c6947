// runtime/kernels/optimizer.h: kernels of the update. Their operands are flat ranges of whole blocks.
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
    OPTIMIZER_ADAGRAD
} OptimizerKind;

// What changes from step to step.
typedef struct UpdateSettings {
    float rate, clip;
    float first_correction, second_correction; // 1 - beta^step
} UpdateSettings;

// "Update": (settings, gradient) -> (weight, first state, second state), all three read and written. Unused states
// are empty. LAMB leaves the weight alone and overwrites the gradient with its direction, for "Descend".
typedef struct UpdateParams {
    OptimizerKind kind;
    int32_t nesterov;
    double weight_decay, momentum, beta1, beta2, eps; // RMSprop's alpha is beta2
    double gradient_scale;
} UpdateParams;

// "Descend": (rate, direction) -> weight, less their product.
// "BlockSquares": x -> float64 sums of squares, one for each NORM_BLOCK elements.
