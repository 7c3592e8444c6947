// compiler/onnx/reading.h: what an operator takes an input for. It tells weights from other float initializers.
#pragma once

// One bit each, since several nodes may read an initializer. A plain operand is 0.
typedef enum Reading {
    READ_AS_MATRIX = 1,    // by a product, a convolution or a recurrent layer, or as their bias
    READ_AS_TABLE = 2,     // by Gather
    READ_AS_STATISTIC = 4, // BatchNormalization's running mean or variance
    READ_AS_SETTING = 8,   // needed when compiling, as Resize's scales are, and so never trained
    READ_BY_LAYER = READ_AS_MATRIX | READ_AS_TABLE,
} Reading;
