// compiler/onnx/diagnosis.h: what an export has done to a model that matters for training, and how to avoid it.
#pragma once

#include "base/warnings.h"
#include "compiler/onnx/model.h"

typedef struct Finding {
    WarningKind kind;
    const char *message;
    bool is_doubtful; // nothing in the file points to harm, so only `tutti inspect` shows it
} Finding;

typedef LIST(Finding) Findings;

// `trained` says by parameter what a job trains, and is NULL without a job. The findings live as long as the model.
Findings model_diagnose(const Model *model, const bool *trained);
// Refuses a decoder that was exported for generation, with inputs for the keys and values of earlier tokens.
Error *model_check_no_cache(const Model *model);
