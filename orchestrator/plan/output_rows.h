// orchestrator/plan/output_rows.h: which part of a model's output belongs to which sample, when predicting.
#pragma once

#include "orchestrator/plan/blueprint.h"

typedef struct OutputRows {
    Shape row;  // what one sample has; or, with `stream`, what each of its rows has
    int stream; // whose lengths the output follows, or -1
} OutputRows;

// Why tutti cannot compute the output, or NULL.
const char *output_refusal(const Blueprint *blueprint, int output);
// False for an output that tutti cannot compute, or that has no row for each sample, such as the model's own loss. Also
// for one whose size follows the padding in any other way than by its first axis after the samples'.
bool output_find_rows(const Blueprint *blueprint, int output, OutputRows *rows);
