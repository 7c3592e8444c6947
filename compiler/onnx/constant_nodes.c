#include "compiler/onnx/constant_nodes.h"

#include "compiler/onnx/roles.h"

enum { IR_WITH_FREE_INITIALIZERS = 4 }; // before it, each had to be an input of the graph too

static bool is_read_by_layer(const Initializer *constant) {
    bool is_read = false;
    for (int i = 0; i < constant->uses.count; i++) is_read |= use_reading(constant->uses.items[i]) & READ_BY_LAYER;
    return is_read;
}

Error *constant_node_is_layer(const Clues *clues, const Initializer *constant, bool *is_layer) {
    *is_layer = false;
    if (constant->value.shape.rank < 2 || !is_read_by_layer(constant)) return NULL;
    Role role;
    TRY(initializer_role(clues, constant, &role));
    *is_layer = role == ROLE_WEIGHT;
    return NULL;
}

void lift_constant_nodes(Clues *clues, Initializers constants) {
    if (!constants.count) return;
    Arena *arena = &clues->file->arena;
    Onnx__ModelProto *model = clues->file->model;
    Onnx__GraphProto *graph = model->graph;
    LIST(Onnx__TensorProto *) initializers = {0};
    for (size_t i = 0; i < graph->n_initializer; i++) LIST_PUSH(arena, initializers, graph->initializer[i]);
    Table lifted = {0};
    for (int i = 0; i < constants.count; i++) {
        Initializer *constant = constants.items[i];
        LIST_PUSH(arena, initializers, constant->proto);
        table_put(arena, &lifted, constant->proto->name, constant);
        table_put(arena, &clues->initializers, constant->proto->name, constant);
    }
    graph->initializer = initializers.items;
    graph->n_initializer = (size_t)initializers.count;
    model->ir_version = max64(model->ir_version, IR_WITH_FREE_INITIALIZERS);

    size_t nodes_kept = 0;
    for (size_t i = 0; i < graph->n_node; i++) {
        Onnx__NodeProto *node = graph->node[i];
        bool is_lifted = node_is(node, "Constant") && node->n_output && table_get(&lifted, node->output[0]);
        if (!is_lifted) graph->node[nodes_kept++] = node;
    }
    graph->n_node = nodes_kept;

    Initializers left = {0};
    for (int i = 0; i < clues->constant_nodes.count; i++) {
        Initializer *constant = clues->constant_nodes.items[i];
        if (!table_get(&lifted, constant->proto->name)) LIST_PUSH(arena, left, constant);
    }
    clues->constant_nodes = left;
}

static Error *has_weight_initializer(const Clues *clues, bool *has_weight) {
    const Onnx__GraphProto *graph = clues->file->model->graph;
    *has_weight = false;
    for (size_t i = 0; i < graph->n_initializer && !*has_weight; i++) {
        const Initializer *initializer = table_get(&clues->initializers, graph->initializer[i]->name);
        if (!dtype_is_float(initializer->value.dtype)) continue;
        Role role;
        TRY(initializer_role(clues, initializer, &role));
        *has_weight = role != ROLE_CONSTANT && role != ROLE_SETTING;
    }
    return NULL;
}

// Constant nodes also hold the numbers of formulas, which only Paddle2ONNX's names tell from a weight of one element.
static bool is_used_like_weight(const Clues *clues, const Initializer *constant) {
    bool is_several = shape_count(constant->value.shape) > 1, fits = constant->uses.count > 0;
    for (int i = 0; i < constant->uses.count && clues->exporter != EXPORTER_PADDLE; i++) {
        NodeInput use = constant->uses.items[i];
        bool is_of_layer = use_reading(use) || NAME_IS(use.node->op_type, "*Normalization", "PRelu", "Einsum");
        const Onnx__NodeProto *partner = wiring_producer(&clues->wiring, use_partner(use));
        bool is_bias = node_is(use.node, "Add") && partner && node_is(partner, "MatMul") && constant->value.shape.rank;
        fits &= is_of_layer || is_bias || (is_several && NAME_IS(use.node->op_type, "Add", "Mul"));
    }
    return fits;
}

Error *lift_constant_weights(Clues *clues) {
    bool has_layer = clues->exporter == EXPORTER_PADDLE, has_weight;
    for (int i = 0; i < clues->constant_nodes.count && !has_layer; i++)
        TRY(constant_node_is_layer(clues, clues->constant_nodes.items[i], &has_layer));
    if (!has_layer) return NULL;
    TRY(has_weight_initializer(clues, &has_weight));
    if (has_weight) return NULL;
    Initializers weights = {0};
    for (int i = 0; i < clues->constant_nodes.count; i++) {
        Initializer *constant = clues->constant_nodes.items[i];
        Role role;
        TRY(initializer_role(clues, constant, &role));
        if (role == ROLE_STATISTIC || (role == ROLE_WEIGHT && is_used_like_weight(clues, constant)))
            LIST_PUSH(&clues->file->arena, weights, constant);
    }
    lift_constant_nodes(clues, weights);
    return NULL;
}
