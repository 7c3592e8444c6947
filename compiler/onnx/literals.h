// compiler/onnx/literals.h: tells weights from literals, the numbers that were written into a formula, such as an
// epsilon. PyTorch keeps the two apart; the other exporters make initializers of both.
#pragma once

#include "compiler/onnx/clues.h"

// Goes by the names that the file's exporter gives. False where that exporter is not known.
bool initializer_is_literal(const Clues *clues, const Initializer *initializer);
