// tests/support/graphs.h: checks what a small model, in the text form of onnx_text.h, computes or is refused for.
#pragma once

#include "base/tensor_ref.h"
#include "tests/support/support.h"

// The outputs of a model without inputs, in the types that programs compute in. Its float initializers are weights,
// so their consumers run as kernels and are not folded.
Error *test_outputs(const char *text, TensorRef **outputs);

// Expects the first output to have this shape, such as "[2,3]", and values, such as "1 2.5 -inf nan", to 1e-5.
void expect_output(const char *text, const char *shape, const char *values);
// Expects a refusal that holds these words.
void expect_model_refusal(const char *text, const char *words);

// Checks the gradient of a seeded weighted sum of the first output, for every float initializer whose name does not
// start with "const", against central differences. The model has no inputs, and must be smooth at its values.
// It fails where there is no value to check, or where such an initializer passes for a constant.
void expect_gradients(const char *text);
// What stage_print gives for training on the first output.
const char *test_training_listing(const char *text);
