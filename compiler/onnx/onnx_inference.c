// Sets a model for inference before it is saved.
//
// Names are looked up across the whole model, not by scope. A name that two scopes share can then only keep
// something that was not needed.
#include <string.h>

#include "base/table.h"
#include "compiler/onnx/message.h"
#include "compiler/onnx/onnx_enums.h"
#include "compiler/onnx/onnx_save.h"
#include "compiler/onnx/proto.h"

enum { DROPOUT_TRAINING_MODE = 2, BATCHNORM_MEAN = 3, BATCHNORM_VARIANCE = 4, BATCHNORM_INPUTS = 5 };

typedef struct Rewrite {
    Arena *arena;
    Table for_training; // Dropout's switches and BatchNormalization's statistics
    Table used;
    int64_t opset;
} Rewrite;

static bool is_batchnorm(const Onnx__NodeProto *node) {
    return node_is(node, "BatchNormalization") && node->n_input == BATCHNORM_INPUTS && node->n_output;
}

static void add_name(Arena *arena, Table *names, char *name) {
    if (name[0]) table_put(arena, names, name, name);
}

static void add_statistics(Arena *arena, Table *names, const Onnx__NodeProto *node) {
    for (size_t i = 1; is_batchnorm(node) && i < node->n_output; i++) add_name(arena, names, node->output[i]);
}

static bool is_left_over(const Rewrite *rewrite, const char *name) {
    return table_get(&rewrite->for_training, name) && !table_get(&rewrite->used, name);
}

static void drop_statistics_from_outputs(Arena *arena, Onnx__GraphProto *graph) {
    Table statistics = {0};
    for (size_t i = 0; i < graph->n_node; i++) add_statistics(arena, &statistics, graph->node[i]);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_output; i++)
        if (!table_get(&statistics, graph->output[i]->name)) graph->output[kept++] = graph->output[i];
    if (kept) graph->n_output = kept;
}

// The attribute is made anew, since it may have referred to a function's.
static void set_integer(Arena *arena, Onnx__NodeProto *node, char *name, int64_t value) {
    Onnx__AttributeProto *attribute = message_new(arena, &onnx__attribute_proto__descriptor);
    attribute->name = name;
    attribute->type = ONNX_ATTRIBUTE_INT;
    attribute->i = value;
    attribute->has_type = attribute->has_i = true;
    LIST(Onnx__AttributeProto *) all = {0};
    for (size_t i = 0; i < node->n_attribute; i++)
        LIST_PUSH(arena, all, strcmp(node->attribute[i]->name, name) ? node->attribute[i] : attribute);
    if (!ATTRIBUTE(node, name)) LIST_PUSH(arena, all, attribute);
    node->attribute = all.items;
    node->n_attribute = (size_t)all.count;
}

static Error *switch_off(void *message, void *context) {
    Onnx__NodeProto *node = message;
    Rewrite *rewrite = context;
    if (node_is(node, "Dropout") && node->n_input > DROPOUT_TRAINING_MODE) {
        add_name(rewrite->arena, &rewrite->for_training, node->input[DROPOUT_TRAINING_MODE]);
        node->n_input = node->input[1][0] ? 2 : 1;
    }
    if (is_batchnorm(node) && ATTRIBUTE(node, "training_mode")) set_integer(rewrite->arena, node, "training_mode", 0);
    if ((is_batchnorm(node) || node_is(node, "Dropout")) && rewrite->opset <= LAST_OPSET_WITH_IS_TEST)
        set_integer(rewrite->arena, node, "is_test", 1);
    add_statistics(rewrite->arena, &rewrite->for_training, node);
    for (size_t i = 0; i < node->n_input; i++) add_name(rewrite->arena, &rewrite->used, node->input[i]);
    return NULL;
}

static Error *note_graph_interface(void *message, void *context) {
    const Onnx__GraphProto *graph = message;
    Rewrite *rewrite = context;
    for (size_t i = 0; i < graph->n_input; i++) add_name(rewrite->arena, &rewrite->used, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_output; i++) add_name(rewrite->arena, &rewrite->used, graph->output[i]->name);
    return NULL;
}

// A statistic that something still reads becomes the running one. The outputs alternate between mean and variance.
static Onnx__NodeProto *pass_statistic_through(Arena *arena, const Onnx__NodeProto *batchnorm, size_t output) {
    Onnx__NodeProto *identity = message_new(arena, &onnx__node_proto__descriptor);
    identity->op_type = "Identity";
    identity->n_input = identity->n_output = 1;
    identity->input = &batchnorm->input[output % 2 ? BATCHNORM_MEAN : BATCHNORM_VARIANCE];
    identity->output = &batchnorm->output[output];
    return identity;
}

static void prune_nodes(const Rewrite *rewrite, Onnx__NodeProto ***nodes, size_t *count) {
    LIST(Onnx__NodeProto *) kept = {0};
    for (size_t i = 0; i < *count; i++) {
        Onnx__NodeProto *node = (*nodes)[i];
        if (node_is(node, "Constant") && node->n_output && is_left_over(rewrite, node->output[0])) continue;
        LIST_PUSH(rewrite->arena, kept, node);
        if (!is_batchnorm(node)) continue;
        for (size_t j = 1; j < node->n_output; j++)
            if (table_get(&rewrite->used, node->output[j]))
                LIST_PUSH(rewrite->arena, kept, pass_statistic_through(rewrite->arena, node, j));
        node->n_output = 1;
    }
    *nodes = kept.items;
    *count = (size_t)kept.count;
}

static void prune_value_infos(const Rewrite *rewrite, Onnx__ValueInfoProto **infos, size_t *count) {
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (!is_left_over(rewrite, infos[i]->name)) infos[kept++] = infos[i];
    *count = kept;
}

static Error *prune_graph(void *message, void *context) {
    Onnx__GraphProto *graph = message;
    prune_nodes(context, &graph->node, &graph->n_node);
    prune_value_infos(context, graph->value_info, &graph->n_value_info);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (!is_left_over(context, graph->initializer[i]->name)) graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
    return NULL;
}

void onnx_set_for_inference(Arena *arena, Onnx__ModelProto *model) {
    Rewrite rewrite = {arena, .opset = default_opset(model->opset_import, model->n_opset_import, NEWEST_OPSET)};
    drop_statistics_from_outputs(arena, model->graph);
    message_visit(&model->base, &onnx__node_proto__descriptor, switch_off, &rewrite);
    message_visit(&model->base, &onnx__graph_proto__descriptor, note_graph_interface, &rewrite);
    for (size_t i = 0; i < model->n_functions; i++) {
        Onnx__FunctionProto *function = model->functions[i];
        for (size_t j = 0; j < function->n_output; j++) add_name(arena, &rewrite.used, function->output[j]);
        prune_nodes(&rewrite, &function->node, &function->n_node);
        prune_value_infos(&rewrite, function->value_info, &function->n_value_info);
    }
    message_visit(&model->base, &onnx__graph_proto__descriptor, prune_graph, &rewrite);
}
