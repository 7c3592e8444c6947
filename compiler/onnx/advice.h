// compiler/onnx/advice.h: how to export a model again, in the words of the exporter that made its file.
#pragma once

#include "compiler/onnx/clues.h"

// So that weights stay apart and keep their names, and Dropout stays on. `has_batchnorm` rules dynamo out.
const char *advise_export_for_training(Exporter exporter, bool has_batchnorm);
// So that BatchNorm normalises by each batch.
const char *advise_keeping_batchnorm(Exporter exporter);
const char *advise_open_batch(Arena *arena, Exporter exporter, const char *input);
// For a fresh Keras model, whose zeros and ones TensorFlow would remove or merge.
const char *advise_moving_keras_weights(void);
