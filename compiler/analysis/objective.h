// compiler/analysis/objective.h: whether a model, cut into micro-batches, still means what it does on a whole batch.
#pragma once

#include "compiler/onnx/model.h"
#include "compiler/request.h"

// What the model does with one size of micro-batch. Names are of the model's nodes and tensors; NULL means none.
typedef struct Objective {
    const char *mixing_node;        // lets samples affect each other's results, as a contrastive loss does
    bool mixes_through_a_sum;       // it sums over them, and the sum is then used in more than a plain mean
    const char *summing_node;       // sums the model's own loss over the samples
    double loss_gain;               // that loss, were each of its terms 1: for a mean it is the same at every size
    const char *batch_norm;         // of the nodes that normalise over the samples, the one with the fewest values ...
    int64_t values_per_sample;      // ... that one sample gives to a channel
    const char *final_activation;   // "Softmax" or "Sigmoid", where the scored tensor is the result of one ...
    const LossSpec *activated_term; // the term that takes that for logits
    const char *logits;             // ... and the tensor that it was applied to, if that has a name and the same shape
    const char *lost_detach;        // the difference in x + (y - x), where gradients pass it ...
    bool subtracts_itself;          // ... or that in y + (x - x)
} Objective;

// Writes one micro-batch of a stream, as the graph takes it.
typedef struct SampleReader {
    Error *(*read)(void *context, int stream, void *values);
    void *context;
} SampleReader;

// Imports the model's forward pass anew. Real samples tell whether a count that
// the loss divides by, such as that of the labels which are not ignored, differs between them. The names go in `arena`.
Error *objective_examine(const Model *model, const GraphRequest *request, SampleReader reader, Arena *arena,
                         Objective *objective);
