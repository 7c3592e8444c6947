// Local functions and subgraphs, each imported once as a callee for the types that it is given.
#include <xxhash.h>

#include "compiler/onnx/import.h"
#include "compiler/ops/call.h"
#include "compiler/ops/emit.h"

typedef struct Body {
    Scope scope;
    const Argument *arguments;
    int argument_count;
    const Onnx__GraphProto *graph; // or else the scope's function
} Body;

// A constant in this graph with the value of a known tensor of another. A sequence rides on a constant of no meaning.
static Tensor *bring_over(Builder *b, Tensor *tensor) {
    if (!tensor->is_sequence) return graph_clone_tensor(b->graph, builder_capture(b, tensor));
    Tensor *sequence = graph_clone_tensor(b->graph, emit_filled(b, tensor->dtype, (Shape){0}, 0));
    sequence->declared = tensor->declared;
    sequence->is_sequence = true;
    for (int i = 0; i < tensor->elements.count; i++) {
        Tensor *element = tensor->elements.items[i];
        REQUIRE(b, element->known, "a sequence that enters or leaves a subgraph may hold only constants");
        LIST_PUSH(b->graph->arena, sequence->elements, builder_capture(b, element));
    }
    return sequence;
}

static void bind_argument(Builder *b, Argument argument, const char *name) {
    if (!argument.tensor) return;
    REQUIRE(b, argument.bound || !argument.tensor->is_sequence, "a sequence cannot be passed as \"%s\"", name);
    Tensor *inner = argument.bound ? bring_over(b, argument.tensor) : callee_add_input(b->graph, argument.tensor);
    builder_check(b, graph_name_tensor(inner, name));
}

static void add_output(Builder *b, const char *name) {
    Tensor *output = import_lookup(b, name);
    LIST_PUSH(b->graph->arena, b->graph->outputs,
              output->is_sequence ? bring_over(b, output) : builder_capture(b, output));
}

static void import_graph_body(Builder *b, void *context) {
    Body *body = context;
    const Onnx__GraphProto *graph = body->graph;
    REQUIRE(b, (int)graph->n_input == body->argument_count, "it has %zu inputs, and %d are passed", graph->n_input,
            body->argument_count);
    for (int i = 0; i < body->argument_count; i++) bind_argument(b, body->arguments[i], graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) {
        Tensor *constant = onnx_constant(b, body->scope.compiled->model->file, graph->initializer[i]);
        builder_check(b, graph_name_tensor(constant, graph->initializer[i]->name));
    }
    import_nodes(b, &body->scope, graph->node, graph->n_node);
    for (size_t i = 0; i < graph->n_output; i++) add_output(b, graph->output[i]->name);
}

static void import_function_body(Builder *b, void *context) {
    Body *body = context;
    const Onnx__FunctionProto *function = body->scope.function;
    REQUIRE(b, body->argument_count <= (int)function->n_input, "it has %zu inputs, and %d are passed",
            function->n_input, body->argument_count);
    for (int i = 0; i < (int)function->n_input; i++) {
        if (i < body->argument_count && body->arguments[i].tensor)
            bind_argument(b, body->arguments[i], function->input[i]);
        else
            table_put(b->graph->arena, &body->scope.omitted, function->input[i], body);
    }
    import_nodes(b, &body->scope, function->node, function->n_node);
    for (size_t i = 0; i < function->n_output; i++) add_output(b, function->output[i]);
}

static Scope inner_scope(const OnnxNode *node) {
    REQUIRE(node->builder, node->scope->depth < DEEPEST_CALL, "calls nest more than %d deep", DEEPEST_CALL);
    Scope scope = *node->scope;
    scope.depth++;
    scope.node_names = (Table){0};
    scope.suspicions = (Table){0};
    return scope;
}

Error *import_subgraph(const OnnxNode *node, const char *attribute, const Argument *arguments, int count,
                       Graph **callee) {
    const Onnx__AttributeProto *found = onnx_attribute(node, attribute);
    REQUIRE(node->builder, found && found->g, "it has no graph \"%s\"", attribute);
    Body body = {inner_scope(node), arguments, count, found->g};
    *callee = callee_new(node->builder, attribute, true);
    return error_wrap(builder_try(node->builder, *callee, import_graph_body, &body), "%s", attribute);
}

Tensor **import_call(Builder *b, Graph *callee, const Argument *arguments, int count, Tensor *guard) {
    Tensors passed = {0};
    for (int i = 0; i < count; i++)
        if (arguments[i].tensor && !arguments[i].bound) LIST_PUSH(b->graph->arena, passed, arguments[i].tensor);
    Node *site = emit_call(b, callee, passed.items, passed.count, guard);
    Tensor **results = BUILDER_NEW(b, Tensor *, site->output_count);
    for (int i = 0; i < site->output_count; i++) {
        Tensor *inner = callee->outputs.items[i];
        results[i] = inner->known ? bring_over(b, inner) : site->outputs[i];
    }
    return results;
}

// All that a function's callee depends on, as words.
typedef LIST(uint64_t) Key;

static void add_digest(Builder *b, Key *key, const void *data, size_t size) {
    XXH128_hash_t digest = XXH3_128bits(data, size);
    LIST_PUSH(b->graph->arena, *key, digest.low64);
    LIST_PUSH(b->graph->arena, *key, digest.high64);
}

static void add_attribute(Builder *b, Key *key, const OnnxNode *site, const char *name) {
    const Onnx__AttributeProto *given = onnx_attribute(site, name);
    LIST_PUSH(b->graph->arena, *key, given != NULL);
    if (!given) return;
    Onnx__AttributeProto value = *given;
    value.name = NULL;
    uint8_t *bytes = BUILDER_NEW(b, uint8_t, onnx__attribute_proto__get_packed_size(&value));
    add_digest(b, key, bytes, onnx__attribute_proto__pack(&value, bytes));
}

static Key key_of(Builder *b, const OnnxNode *site, const Onnx__FunctionProto *function) {
    Key key = {0};
    LIST_PUSH(b->graph->arena, key, (uintptr_t)function);
    for (size_t i = 0; i < function->n_attribute; i++) add_attribute(b, &key, site, function->attribute[i]);
    for (size_t i = 0; i < function->n_attribute_proto; i++)
        add_attribute(b, &key, site, function->attribute_proto[i]->name);
    for (int i = 0; i < site->input_count; i++) {
        Tensor *x = site->inputs[i];
        LIST_PUSH(b->graph->arena, key, x ? 2U * x->declared + x->known : UINT32_MAX);
        if (x) add_digest(b, &key, &x->shape, sizeof x->shape);
        REQUIRE(b, !x || !x->is_sequence, "a sequence cannot be passed to a function");
        if (x && x->known) add_digest(b, &key, builder_value(b, x, "an argument"), (size_t)view_bytes(&x->view));
    }
    return key;
}

void import_function_call(Builder *b, OnnxNode *node, const Onnx__FunctionProto *function) {
    for (const Scope *scope = node->scope; scope->site; scope = scope->site->scope)
        REQUIRE(b, scope->function != function, "the function calls itself");
    Argument *arguments = BUILDER_NEW(b, Argument, node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        arguments[i] = (Argument){node->inputs[i], node->inputs[i] && node->inputs[i]->known};
        node->input_is_read[i] = true;
    }
    Key key = key_of(b, node, function);
    size_t key_size = (size_t)key.count * sizeof *key.items;
    // The key holds only the attributes that the function declares, though its body may refer to others.
    bool is_shared = !onnx_unread_attribute(node);
    Graph *callee = is_shared ? table_get_bytes(node->scope->callees, key.items, key_size) : NULL;
    if (!callee) {
        Body body = {inner_scope(node), arguments, node->input_count};
        body.scope.site = node;
        body.scope.function = function;
        body.scope.omitted = (Table){0};
        body.scope.opset = default_opset(function->opset_import, function->n_opset_import, node->opset);
        callee = callee_new(b, function->name, false);
        builder_check(b, builder_try(b, callee, import_function_body, &body));
        if (is_shared) table_put_bytes(b->graph->arena, node->scope->callees, key.items, key_size, callee);
    }
    Tensor **results = import_call(b, callee, arguments, node->input_count, NULL);
    for (int i = 0; i < min_int(node->output_count, callee->outputs.count); i++) node->outputs[i] = results[i];
}
