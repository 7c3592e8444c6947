#include "compiler/onnx/stochastic_depth.h"

#include <string.h>

#include "base/table.h"
#include "compiler/onnx/message.h"
#include "compiler/onnx/proto.h"

enum { OPSET_WITH_DROPOUT_SWITCH = 12 };

typedef struct Rewrite {
    Arena *arena;
    Table readers; // by tensor: its only reader, or the Rewrite itself where it has several
    Table masks;   // the Less nodes to replace, by their outputs
    LIST(Onnx__NodeProto *) nodes;
} Rewrite;

static Error *note_reader(void *message, void *context) {
    Onnx__NodeProto *node = message;
    Rewrite *r = context;
    for (size_t i = 0; i < node->n_input; i++)
        if (i == 0 || !node_is(node, "CastLike")) // which wants only the type of its second input
            table_put(r->arena, &r->readers, node->input[i], table_get(&r->readers, node->input[i]) ? context : node);
    return NULL;
}

// The one node that reads this node's output, if it does so first of all and its operator matches the glob.
static Onnx__NodeProto *followed_by(const Rewrite *r, const Onnx__NodeProto *node, const char *op_type) {
    if (!node || node->n_output != 1) return NULL;
    Onnx__NodeProto *reader = table_get(&r->readers, node->output[0]);
    if (!reader || (const void *)reader == r || strcmp(reader->input[0], node->output[0]) != 0) return NULL;
    return onnx_is_default_domain(reader->domain) && NAME_IS(reader->op_type, op_type) ? reader : NULL;
}

static bool draws_from_unit_interval(const Onnx__NodeProto *node) {
    if (!node_is(node, "RandomUniformLike") || node->n_input != 1) return false;
    const Onnx__AttributeProto *low = ATTRIBUTE(node, "low"), *high = ATTRIBUTE(node, "high");
    return (!low || low->f == 0) && (!high || high->f == 1);
}

static char *add_node(Rewrite *r, const Onnx__NodeProto *less, char *op_type, char **inputs, size_t count) {
    Onnx__NodeProto *node = message_new(r->arena, &onnx__node_proto__descriptor);
    node->op_type = op_type;
    node->name = arena_format(r->arena, "%s/%s", less->output[0], op_type);
    node->input = arena_copy(r->arena, inputs, count * sizeof *inputs);
    node->n_input = count;
    node->output = &node->name;
    node->n_output = 1;
    LIST_PUSH(r->arena, r->nodes, node);
    return node->name;
}

#define NODE(op_type, ...) add_node(r, less, op_type, (char *[]){__VA_ARGS__}, COUNT_OF(((char *[]){__VA_ARGS__})))

// Sign and Equal give a 1 of the right type and a `true`.
static void replace_less(Rewrite *r, const Onnx__NodeProto *less) {
    char *keep = less->input[1], *shape = NODE("Shape", less->input[0]), *kept = NODE("Expand", keep, shape);
    char *one = NODE("Sign", keep), *ratio = NODE("Sub", one, keep), *training = NODE("Equal", keep, keep);
    followed_by(r, less, "Cast*")->input[0] = NODE("Dropout", kept, ratio, training);
}

void restate_stochastic_depth(OnnxFile *file) {
    Onnx__GraphProto *graph = file->model->graph;
    if (default_opset(file->model->opset_import, file->model->n_opset_import, 1) < OPSET_WITH_DROPOUT_SWITCH) return;
    Rewrite r = {&file->arena};
    message_visit(&graph->base, &onnx__node_proto__descriptor, note_reader, &r);
    for (size_t i = 0; i < graph->n_node; i++) {
        Onnx__NodeProto *node = graph->node[i];
        Onnx__NodeProto *less = draws_from_unit_interval(node) ? followed_by(&r, node, "Less") : NULL;
        if (less && less->n_input == 2 && followed_by(&r, followed_by(&r, less, "Cast*"), "Div")) {
            node->op_type = "Identity"; // its shape and type are still of use
            node->n_attribute = 0;
            table_put(r.arena, &r.masks, less->output[0], less);
        }
        if (node->n_output && table_get(&r.masks, node->output[0]) == node)
            replace_less(&r, node);
        else
            LIST_PUSH(r.arena, r.nodes, node);
    }
    graph->node = r.nodes.items;
    graph->n_node = (size_t)r.nodes.count;
}
