// compiler/analysis/workload.h: how much a model's forward pass does with one micro-batch.
#pragma once

#include "compiler/onnx/model.h"
#include "compiler/request.h"

// Counted before any node is fused, so it depends on the model and the shapes alone.
typedef struct Workload {
    double kernels, flops;
    double elements; // that the kernels write
    double inputs;   // elements of the samples
} Workload;

// Imports the model's forward pass anew.
Error *workload_measure(const Model *model, const GraphRequest *request, Workload *workload);
