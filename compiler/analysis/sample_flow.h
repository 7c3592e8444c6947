// compiler/analysis/sample_flow.h: how a tensor depends on the samples of a micro-batch, and how each primitive passes
// that on. A model that keeps its samples apart gives the same result however a batch is cut into micro-batches.
#pragma once

#include "compiler/graph/builder.h"

// Where two meet, the later one mostly wins. `meet` has the exceptions.
typedef enum Dependence {
    ON_NO_SAMPLE,     // a weight, a constant, or what follows from those
    ON_ONE_SAMPLE,    // each element belongs to one sample
    ON_PICKED_SAMPLE, // all elements belong to the same sample, which was taken out of the batch
    ON_THEIR_SUM,     // each element is a sum over the samples, of terms that belong to one each
    ON_UNKNOWN,       // the analysis has lost track, and will claim nothing
    ON_SEVERAL,       // the samples are mixed
} Dependence;

typedef struct SampleFlow {
    Dependence dependence;
    // For ON_ONE_SAMPLE: element i, counted in row-major order, belongs to sample (i / run) % samples. A reshape leaves
    // this as it is. For a tensor [samples, 3, 4] the run is 12, and for [3, samples, 4] it is 4.
    int64_t run;
    int64_t picked;    // for ON_PICKED_SAMPLE: its place in the micro-batch
    const Node *cause; // for ON_THEIR_SUM and ON_SEVERAL: the node that first brought samples together
} SampleFlow;

// The flow of one of the node's outputs, given its inputs'. There must be two samples or more.
SampleFlow sample_flow_through(Builder *b, const Node *node, int output, const SampleFlow *inputs, int64_t samples);
