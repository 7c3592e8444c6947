// compiler/passes/passes.h: each pass is one function in the file of its name, here or in
// compiler/shards/. compiler.c has their order.
#pragma once

#include "compiler/compiler.h"
#include "compiler/graph/builder.h"

// The context of the passes over the whole model.
typedef struct ModelWork {
    Compiled *compiled;
    Tensor **losses; // for each term of the loss, by sample
} ModelWork;

void recognise_gelu(Builder *b, void *unused);
void recognise_attention(Builder *b, void *unused);
void recognise_logarithms(Builder *b, void *unused);
void recognise_affine_norms(Builder *b, void *unused);
void add_results(Builder *b, void *model_work); // the loss, or the outputs
void differentiate(Builder *b, void *model_work);
void add_anchors(Builder *b, void *model_work);
void inline_calls(Builder *b, void *unused);
void find_statistics(Builder *b, void *unused);
void place_noise(Builder *b, void *model_work);
void join_reshapes(Builder *b, void *unused);
void remove_dead_nodes(Builder *b, void *unused);
void keep_lookups_sparse(Builder *b, void *model_work);
void fold_constants(Builder *b, void *unused);
void lower_precision(Builder *b, void *model_work);
void describe_streams(Builder *b, void *model_work);
void settle_layouts(Builder *b, void *unused);
void load_streams(Builder *b, void *unused);

// For passes that emit nodes after settle_layouts: gives one node its layouts. The builder is left before it.
void settle_layout(Builder *b, Node *node);
// tensor_replace, once there are layouts. The two must have the same.
void replace_with_views(Tensor *tensor, Tensor *replacement);

// The name that the loss's nodes go by.
extern const char LOSS_NODE[];
// The tensor that an anchor's name refers to, and whether its gradient is meant. An unknown name fails.
Tensor *anchored_tensor(Builder *b, const char *anchor, bool *gradient);
// Calls `rewrite` on each node of the graph and, once each, of its callees, with the builder standing before the node.
void rewrite_everywhere(Builder *b, void (*rewrite)(Builder *b, Node *node));

// The context of the passes that place the whole model.
typedef struct PlaceWork {
    Compiled *compiled;
    const Placement *placement;
} PlaceWork;

void place_nodes(Builder *b, void *place_work);
void list_results(Builder *b, void *place_work);
void list_parameter_uses(Builder *b, void *place_work);
void cut_weights(Builder *b, void *place_work);

// Cuts the forward nodes into runs of about equal time, and sets their stages.
void balance_stages(Builder *b, const PlaceWork *work);
// Views and loads belong to no stage: each stage that needs one makes its own.
bool node_is_everywhere(const Node *node);
// Whether it computes a part of the forward pass. Such nodes are given stages, and all others follow them.
bool node_does_forward_work(const Node *node);
// The node that computes what the tensor views, or NULL where any stage can have it for nothing.
Node *computing_node(Tensor *tensor);

// The context of the passes over one stage.
typedef struct StageWork {
    const Compiled *compiled;
    StageOptions options;
    Stage *stage;
} StageWork;

void extract_stage(Builder *b, void *stage_work);
void score_in_blocks(Builder *b, void *stage_work);
void rematerialise_segments(Builder *b, void *stage_work);
void rematerialise_elementwise(Builder *b, void *stage_work);
void defer_weight_gradients(Builder *b, void *stage_work);
void cut_stage(Builder *b, void *stage_work);
void fuse_accumulation(Builder *b, void *stage_work);
void fuse_elementwise(Builder *b, void *unused);
void schedule_nodes(Builder *b, void *unused);
void fetch_weights(Builder *b, void *stage_work);
void write_in_place(Builder *b, void *stage_work);
void plan_memory(Builder *b, void *stage_work);
void lower_nodes(Builder *b, void *stage_work);

// The program, in the builder's scratch, with calls of a routine in place of blocks of instructions that repeat. The
// routines join the executable, with their instructions still in the scratch. nodes[i] became instruction i, and the
// instructions' labels form one array.
Program outline_program(Builder *b, Executable *executable, Program flat, Node *const *nodes);
