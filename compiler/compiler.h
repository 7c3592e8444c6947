// compiler/compiler.h: from a model to programs, in three calls.
//
//   compile_model   the whole graph. It settles every order of summation, and knows nothing of ranks.
//   compile_place   gives each node a stage, and cuts the weights among the shards.
//   compile_stage   one shard's programs for one stage. Nothing here changes a bit of the result.
#pragma once

#include "base/cut.h"
#include "base/text.h"
#include "compiler/onnx/model.h"
#include "compiler/request.h"
#include "compiler/stage.h"

// What the graph wants of a stream.
typedef struct StreamUse {
    bool used;
    DType dtype;
    Shape shape;         // of a micro-batch
    int64_t limit;       // above 0: its values index an axis of that length ...
    const char *counted; // ... which holds these
} StreamUse;

// What became of a term of the loss.
typedef struct TermUse {
    bool is_one_number; // the model has taken the mean over the micro-batch itself
    Shape losses;       // of one sample
    bool has_labels;    // its target is a class for each loss, and not a distribution over the classes
    int64_t classes;    // of a cross entropy
    int64_t positions;  // under loss.shift: the length of a sequence, whose first labels are not scored
    Shape weights;      // of one sample, with as many axes as `losses`
} TermUse;

typedef struct ParameterUse {
    bool *on_stage;                          // whether each stage reads it
    int gradient_stage[GRADIENT_KIND_COUNT]; // -1 where there is no such gradient
    bool is_sparse; // its gradient is a list of rows, which the host gets from gradient_stage[GRADIENT_DENSE] and
                    // perhaps others
    int finished;   // orders the gradients by when the backward pass finishes them
    Cut cut;
} ParameterUse;

typedef struct Compiled {
    Arena arena; // holds all of this but the graph
    const Model *model;
    GraphRequest request;
    struct Graph *graph;
    Arena graph_arena;
    int64_t graph_bytes, scratch_bytes; // that the graph took, and the most that one pass took beside it
    Table suspicions;   // freed with the graph; by a tensor's name: what may be to blame if its shape does not fit
    StreamUse *streams; // by stream
    TermUse *terms;
    Table refused_outputs; // when predicting: by an output's name, why tutti cannot compute it
    // The rest is set by compile_place.
    int stages, shards;
    LIST(Result) results;
    ParameterUse *parameters;
} Compiled;

// The model and all that the request points to must outlive the result, which is to be freed even after an error.
Error *compile_model(const Model *model, const GraphRequest *request, Compiled *compiled);
// The same up to the results, for analysis alone: a flat graph with no gradients, which cannot be placed or run.
Error *compile_forward(const Model *model, const GraphRequest *request, Compiled *compiled);
// Once its stages are compiled. They, and all the other fields, stay valid.
void compiled_free_graph(Compiled *compiled);
void compiled_free(Compiled *compiled);

// The name of the tensor that the loss scores.
static inline const char *scored_name(const Model *model, const LossSpec *loss) {
    return loss->output ? loss->output : model->outputs.items[0];
}

typedef struct Placement {
    int stages;
    const PlacementRule *rules;
    int rule_count;
    const Compiled *like;    // if set, the model's nodes go where they went there, so that weights stay where they are
    int shards;              // 0 counts as 1
    int64_t narrowest_cut;   // a weight with a shorter axis starts no cut
    const bool *stays_whole; // by parameter, or NULL
} Placement;

Error *compile_place(Compiled *compiled, const Placement *placement);
// Free the stage even after an error, and before `compiled`.
Error *compile_stage(const Compiled *compiled, const StageOptions *options, Stage *stage);

// The first result of that kind and index, or NULL.
const Result *compiled_result(const Compiled *compiled, ResultKind kind, int index);
// The stage's graph, one node to a line, in the order that it runs.
void stage_print(const Stage *stage, Text *text);
// The whole graph as Graphviz source.
void compiled_print_dot(const Compiled *compiled, Text *text);
