// compiler/onnx/split_weights.h: undoes an exporter's merging of weights that merely had equal values.
#pragma once

#include "compiler/onnx/clues.h"

typedef struct WeightCopy {
    const char *name, *source;
} WeightCopy;

typedef LIST(WeightCopy) WeightCopies;

// Gives each such weight an initializer again, in the file's own graph, so that it is saved apart too. Weights that
// the module tied stay one. The clues are out of date if there are any copies.
Error *split_merged_weights(Clues *clues, WeightCopies *copies);
