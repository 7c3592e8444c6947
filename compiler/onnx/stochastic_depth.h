// compiler/onnx/stochastic_depth.h: turns the random masks of stochastic depth (DropPath) into Dropout nodes.
#pragma once

#include "compiler/onnx/onnx_file.h"

// PyTorch exports such a mask as `float(RandomUniformLike(t) < keep) / keep`, which nothing could switch off for
// evaluation or for the trained model. Dropout of `keep` is the same in training, and makes the quotient 1 otherwise.
void restate_stochastic_depth(OnnxFile *file);
