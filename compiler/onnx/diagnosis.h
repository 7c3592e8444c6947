// compiler/onnx/diagnosis.h: what an export has done to a model that matters for training, and how to avoid it.
#pragma once

#include "base/warnings.h"
#include "compiler/onnx/model.h"

typedef struct Finding {
    WarningKind kind;
    const char *message;
    bool is_doubtful; // nothing in the file says that the model was ever otherwise
} Finding;

typedef LIST(Finding) Findings;

// At most one finding of each kind. They live as long as the model.
Findings model_diagnose(const Model *model);
// Refuses a decoder that was exported for generation, with inputs for the keys and values of earlier tokens.
Error *model_check_no_cache(const Model *model);
