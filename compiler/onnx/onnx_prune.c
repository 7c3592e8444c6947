#include "compiler/onnx/onnx_prune.h"

#include <string.h>

#include "base/table.h"
#include "compiler/onnx/message.h"
#include "compiler/onnx/proto.h"

// Calls that nest deeper are left whole, which also ends the circles of a damaged file.
enum { DEEPEST_CALL = 64 };

typedef struct Names {
    Table set;
    Strings list;
} Names;

// A function without the outputs that a call ignores, and without the inputs that only those need.
typedef struct Narrowed {
    Onnx__FunctionProto *function;
    bool *takes_input; // by the original's inputs
} Narrowed;

typedef struct Pruner {
    Arena *lasting, arena;
    LIST(Onnx__FunctionProto *) functions;
    Table functions_by_key;
    Table narrowed; // by the function's key and the outputs that are wanted
    Names called;   // keys
    int depth;
} Pruner;

static bool has_name(const Names *names, const char *name) { return table_get(&names->set, name) != NULL; }

static void add_name(Pruner *pruner, Names *names, const char *name) {
    if (!name[0] || has_name(names, name)) return;
    table_put(&pruner->arena, &names->set, name, names);
    LIST_PUSH(&pruner->arena, names->list, name);
}

static const char *function_key(Pruner *pruner, const char *domain, const char *name, const char *overload) {
    return arena_format(&pruner->arena, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name, overload);
}

static const char *key_of(Pruner *pruner, const Onnx__FunctionProto *function) {
    return function_key(pruner, function->domain, function->name, function->overload);
}

static void add_function(Pruner *pruner, Onnx__FunctionProto *function) {
    LIST_PUSH(&pruner->arena, pruner->functions, function);
    table_put(&pruner->arena, &pruner->functions_by_key, key_of(pruner, function), function);
}

static Onnx__FunctionProto *callee_of(Pruner *pruner, const Onnx__NodeProto *node) {
    if (!pruner->functions.count) return NULL;
    return table_get(&pruner->functions_by_key, function_key(pruner, node->domain, node->op_type, node->overload));
}

static void filter_names(char **names, size_t *count, const bool *keeps) {
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (keeps[i]) names[kept++] = names[i];
    *count = kept;
}

static void filter_values(Onnx__ValueInfoProto **values, size_t *count, const Names *names) {
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (has_name(names, values[i]->name)) values[kept++] = values[i];
    *count = kept;
}

// For the first `count` of the node's outputs, of which it may list fewer.
static bool *wanted_outputs(Pruner *pruner, const Onnx__NodeProto *node, size_t count, const Names *needed) {
    bool *wanted = ARENA_NEW(&pruner->arena, bool, count);
    for (size_t i = 0; i < node->n_output; i++) wanted[i] = has_name(needed, node->output[i]);
    return wanted;
}

static void narrow_if(Pruner *pruner, Onnx__NodeProto *node, const Names *needed) {
    const Onnx__AttributeProto *branches[] = {ATTRIBUTE(node, "then_branch"), ATTRIBUTE(node, "else_branch")};
    for (int i = 0; i < COUNT_OF(branches); i++)
        if (!branches[i] || !branches[i]->g || branches[i]->g->n_output != node->n_output) return;
    const bool *wanted = wanted_outputs(pruner, node, node->n_output, needed);
    for (int i = 0; i < COUNT_OF(branches); i++) {
        Onnx__GraphProto *branch = branches[i]->g;
        branch->n_output = 0;
        for (size_t j = 0; j < node->n_output; j++)
            if (wanted[j]) branch->output[branch->n_output++] = branch->output[j];
    }
    filter_names(node->output, &node->n_output, wanted);
}

static void prune_nodes(Pruner *pruner, Onnx__NodeProto **nodes, size_t *count, Names *needed);

// Other calls may need the whole function, so one that loses inputs or outputs becomes a new one.
static Narrowed narrow_function(Pruner *pruner, Onnx__FunctionProto *whole, const bool *wanted) {
    Onnx__FunctionProto *function = message_copy(pruner->lasting, &whole->base);
    filter_names(function->output, &function->n_output, wanted);
    Names needed = {0};
    for (size_t i = 0; i < function->n_output; i++) add_name(pruner, &needed, function->output[i]);
    pruner->depth++;
    prune_nodes(pruner, function->node, &function->n_node, &needed);
    pruner->depth--;
    filter_values(function->value_info, &function->n_value_info, &needed);
    bool *takes_input = ARENA_NEW(&pruner->arena, bool, function->n_input);
    for (size_t i = 0; i < function->n_input; i++) takes_input[i] = has_name(&needed, function->input[i]);
    filter_names(function->input, &function->n_input, takes_input);
    if (function->n_input == whole->n_input && function->n_output == whole->n_output)
        return (Narrowed){.function = whole, .takes_input = takes_input};
    for (int number = 1; table_get(&pruner->functions_by_key, key_of(pruner, function)); number++)
        function->name = arena_format(pruner->lasting, "%s_%d", whole->name, number);
    add_function(pruner, function);
    return (Narrowed){.function = function, .takes_input = takes_input};
}

static void narrow_call(Pruner *pruner, Onnx__NodeProto *node, Onnx__FunctionProto *callee, const Names *needed) {
    if (pruner->depth == DEEPEST_CALL || node->n_input > callee->n_input || node->n_output > callee->n_output) return;
    const bool *wanted = wanted_outputs(pruner, node, callee->n_output, needed);
    Text text = {0};
    for (size_t i = 0; i < callee->n_output; i++) text_add(&text, "%c", wanted[i] ? '+' : '-');
    text_add(&text, "%s", key_of(pruner, callee));
    const char *key = arena_take_text(&pruner->arena, &text);
    Narrowed *narrowed = table_get(&pruner->narrowed, key);
    if (!narrowed) {
        narrowed = ARENA_NEW(&pruner->arena, Narrowed, 1);
        table_put(&pruner->arena, &pruner->narrowed, key, narrowed);
        *narrowed = narrow_function(pruner, callee, wanted);
    }
    if (!narrowed->function) return; // it calls itself
    node->op_type = narrowed->function->name;
    filter_names(node->input, &node->n_input, narrowed->takes_input);
    filter_names(node->output, &node->n_output, wanted);
}

// Returns the names that the graph reads, be they its own or from outside.
static Names prune_graph(Pruner *pruner, Onnx__GraphProto *graph) {
    Names needed = {0};
    for (size_t i = 0; i < graph->n_output; i++) add_name(pruner, &needed, graph->output[i]->name);
    prune_nodes(pruner, graph->node, &graph->n_node, &needed);
    filter_values(graph->value_info, &graph->n_value_info, &needed);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (has_name(&needed, graph->initializer[i]->name)) graph->initializer[kept++] = graph->initializer[i];
    graph->n_initializer = kept;
    return needed;
}

static void prune_subgraph(Pruner *pruner, Onnx__GraphProto *graph, Names *needed_outside) {
    Names needed = prune_graph(pruner, graph), own = {0};
    for (size_t i = 0; i < graph->n_input; i++) add_name(pruner, &own, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) add_name(pruner, &own, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++) add_name(pruner, &own, graph->node[i]->output[j]);
    for (int i = 0; i < needed.list.count; i++)
        if (!has_name(&own, needed.list.items[i])) add_name(pruner, needed_outside, needed.list.items[i]);
}

static void keep_node(Pruner *pruner, Onnx__NodeProto *node, Names *needed) {
    Onnx__FunctionProto *callee = callee_of(pruner, node);
    if (callee)
        narrow_call(pruner, node, callee, needed);
    else if (node_is(node, "If"))
        narrow_if(pruner, node, needed);
    for (size_t i = 0; i < node->n_input; i++) add_name(pruner, needed, node->input[i]);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__AttributeProto *attribute = node->attribute[i];
        if (attribute->g) prune_subgraph(pruner, attribute->g, needed);
        for (size_t j = 0; j < attribute->n_graphs; j++) prune_subgraph(pruner, attribute->graphs[j], needed);
    }
}

// A node comes after those that it reads from, so one walk from the end finds all.
static void prune_nodes(Pruner *pruner, Onnx__NodeProto **nodes, size_t *count, Names *needed) {
    size_t first_kept = *count;
    for (size_t end = *count; end > 0; end--) {
        Onnx__NodeProto *node = nodes[end - 1];
        bool is_needed = false;
        for (size_t i = 0; i < node->n_output; i++) is_needed |= has_name(needed, node->output[i]);
        if (!is_needed) continue;
        keep_node(pruner, node, needed);
        nodes[--first_kept] = node;
    }
    *count -= first_kept;
    for (size_t i = 0; i < *count; i++) nodes[i] = nodes[first_kept + i];
}

static Error *note_call(void *message, void *context) {
    Pruner *pruner = context;
    const Onnx__FunctionProto *callee = callee_of(pruner, message);
    if (callee) add_name(pruner, &pruner->called, key_of(pruner, callee));
    return NULL;
}

static void keep_called_functions(Pruner *pruner, Onnx__ModelProto *model) {
    message_visit(&model->graph->base, &onnx__node_proto__descriptor, note_call, pruner);
    for (int i = 0; i < pruner->called.list.count; i++) { // the list grows on the way
        Onnx__FunctionProto *function = table_get(&pruner->functions_by_key, pruner->called.list.items[i]);
        message_visit(&function->base, &onnx__node_proto__descriptor, note_call, pruner);
    }
    model->functions = ARENA_NEW(pruner->lasting, Onnx__FunctionProto *, pruner->functions.count);
    model->n_functions = 0;
    for (int i = 0; i < pruner->functions.count; i++) {
        Onnx__FunctionProto *function = pruner->functions.items[i];
        if (has_name(&pruner->called, key_of(pruner, function))) model->functions[model->n_functions++] = function;
    }
}

static void choose_outputs(Pruner *pruner, Onnx__GraphProto *graph, Strings names) {
    LIST(Onnx__ValueInfoProto *) outputs = {0};
    Names chosen = {0};
    for (int i = 0; i < names.count; i++) {
        for (size_t j = 0; j < graph->n_output; j++) {
            if (strcmp(graph->output[j]->name, names.items[i]) != 0 || has_name(&chosen, names.items[i])) continue;
            add_name(pruner, &chosen, names.items[i]);
            LIST_PUSH(pruner->lasting, outputs, graph->output[j]);
        }
    }
    graph->output = outputs.items;
    graph->n_output = (size_t)outputs.count;
}

void onnx_keep_outputs(Arena *arena, Onnx__ModelProto *model, Strings names) {
    Pruner pruner = {.lasting = arena};
    for (size_t i = 0; i < model->n_functions; i++) add_function(&pruner, model->functions[i]);
    choose_outputs(&pruner, model->graph, names);
    Names needed = prune_graph(&pruner, model->graph);
    filter_values(model->graph->input, &model->graph->n_input, &needed);
    keep_called_functions(&pruner, model);
    arena_free(&pruner.arena);
}
