#include "compiler/onnx/split_weights.h"

#include <ctype.h>
#include <string.h>

typedef struct Splitter {
    Clues *clues;
    Arena *arena;
    Onnx__GraphProto *graph;
    Table first_readers; // by tensor; Identity nodes do not count
    Table sources;       // by copy
    WeightCopies *copies;
    LIST(Onnx__TensorProto *) initializers;
} Splitter;

static Initializer *float_initializer(const Splitter *s, const char *name) {
    Initializer *initializer = table_get(&s->clues->initializers, name);
    return initializer && dtype_is_float(initializer->value.dtype) ? initializer : NULL;
}

static char *add_copy(Splitter *s, Initializer *source, const char *name) {
    Initializer *copy = arena_copy(s->arena, source, sizeof *source);
    copy->proto = arena_copy(s->arena, source->proto, sizeof *source->proto);
    copy->proto->name = arena_format(s->arena, "%s", name);
    table_put(s->arena, &s->clues->initializers, copy->proto->name, copy);
    table_put(s->arena, &s->sources, copy->proto->name, source);
    LIST_PUSH(s->arena, s->initializers, copy->proto);
    LIST_PUSH(s->arena, *s->copies, (WeightCopy){copy->proto->name, source->proto->name});
    return copy->proto->name;
}

// TorchScript names the nodes of a module's later calls "/layer/fc_1/MatMul", "/layer/fc_2/MatMul", and so on.
static const char *without_call_numbers(Arena *arena, const char *node_name) {
    char *name = arena_format(arena, "%s", node_name), *end = name;
    for (const char *c = node_name; *c; c++) {
        if (c[0] == '_' && isdigit((unsigned char)c[1]))
            c += strspn(c + 1, "0123456789");
        else
            *end++ = *c;
    }
    *end = '\0';
    return name;
}

// An output layer that shares an embedding's table, or a module that is called more than once.
static bool is_tied(const Splitter *s, const char *source, const char *copy) {
    const Onnx__NodeProto *a = table_get(&s->first_readers, source), *b = table_get(&s->first_readers, copy);
    if (!a || !b) return false;
    if (node_is(a, "Gather") != node_is(b, "Gather")) return true;
    return clues_is_anonymous(s->clues, copy) && a->name[0] == '/' &&
           !strcmp(without_call_numbers(s->arena, a->name), without_call_numbers(s->arena, b->name));
}

// TorchScript leaves an Identity whose output has the name of the weight that it removed.
static bool stands_for_weight(const Splitter *s, const Onnx__NodeProto *node) {
    if (!node_is(node, "Identity") || node->n_input != 1 || node->n_output != 1) return false;
    const char *name = node->output[0];
    if (!float_initializer(s, node->input[0]) || table_get(&s->clues->initializers, name)) return false;
    for (size_t i = 0; i < s->graph->n_output; i++)
        if (!strcmp(name, s->graph->output[i]->name)) return false;
    bool by_exporter = s->clues->exporter == EXPORTER_TORCHSCRIPT && NAME_IS(node->name, "Identity_[0-9]*") &&
                       !NAME_IS(name, "", "*_output_[0-9]*");
    return (by_exporter || NAME_IS(name, "*.weight", "*.bias", "*.running_mean", "*.running_var")) &&
           !is_tied(s, node->input[0], name);
}

static void split_at_identities(Splitter *s) {
    Onnx__GraphProto *graph = s->graph;
    for (size_t i = graph->n_node; i--;)
        for (size_t j = 0; j < graph->node[i]->n_input && !node_is(graph->node[i], "Identity"); j++)
            table_put(s->arena, &s->first_readers, graph->node[i]->input[j], graph->node[i]);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_node; i++) {
        Onnx__NodeProto *node = graph->node[i];
        if (stands_for_weight(s, node))
            add_copy(s, float_initializer(s, node->input[0]), node->output[0]);
        else
            graph->node[kept++] = node;
    }
    graph->n_node = kept;
}

// What the node's own module would call the tensor at that input.
static const char *attribute_at(const Onnx__NodeProto *node, size_t input) {
    static const char *const of_layer[] = {"", "weight", "bias", "running_mean", "running_var"};
    if (NAME_IS(node->op_type, "*Normalization", "Conv*", "Gemm", "PRelu") && input < COUNT_OF(of_layer))
        return of_layer[input];
    if (node_is(node, "Add") && !NAME_IS(node->input[input], "*.weight")) return "bias";
    const char *dot = strrchr(node->input[input], '.');
    return dot ? dot + 1 : node->input[input];
}

// The source line is like "%add = call_function[...](args = (%x, %p_head_bias), kwargs = {})".
static bool mentions(Arena *arena, const char *source_line, const Member *member) {
    return strstr(source_line, arena_format(arena, "%%%s,", member->placeholder)) ||
           strstr(source_line, arena_format(arena, "%%%s)", member->placeholder));
}

// Dynamo's optimizer leaves no node, but a module then reads another's tensor while its own is missing. Tied weights
// look the same, so it takes the node's source line, or else the equal values that fresh layers start with.
static Error *split_at_input(Splitter *s, Onnx__NodeProto *node, size_t input) {
    Initializer *source = float_initializer(s, node->input[input]);
    const char *module = source ? node_dynamo_module(s->arena, node) : NULL;
    if (!module) return NULL;
    const char *name = arena_format(s->arena, "%s%s%s", module, module[0] ? "." : "", attribute_at(node, input));
    const Member *own = table_get(&s->clues->members_by_name, name);
    const Initializer *present = float_initializer(s, name);
    if (!own || !table_get(&s->clues->members_by_name, source->proto->name)) return NULL;
    if (present && table_get(&s->sources, name) != source) return NULL; // not a copy from the module's last call
    const char *source_line = METADATA(node, "pkg.torch.onnx.fx_node");
    bool merged = source_line && mentions(s->arena, source_line, own);
    if (!source_line) TRY(initializer_is_uniform(source, &merged));
    if (merged) node->input[input] = present ? present->proto->name : add_copy(s, source, name);
    return NULL;
}

Error *split_merged_weights(Clues *clues, WeightCopies *copies) {
    Onnx__GraphProto *graph = clues->file->model->graph;
    Splitter s = {clues, &clues->file->arena, graph, .copies = copies};
    for (size_t i = 0; i < graph->n_initializer; i++) LIST_PUSH(s.arena, s.initializers, graph->initializer[i]);
    split_at_identities(&s);
    for (size_t i = 0; i < graph->n_node && clues->members.count; i++)
        for (size_t j = 0; j < graph->node[i]->n_input; j++) TRY(split_at_input(&s, graph->node[i], j));
    graph->initializer = s.initializers.items;
    graph->n_initializer = (size_t)s.initializers.count;
    return NULL;
}
