#include "compiler/onnx/import.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "compiler/onnx/coverage.h"
#include "compiler/onnx/training_marks.h"
#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"
#include "compiler/passes/passes.h"

Tensor *import_lookup(Builder *b, const char *name) {
    Tensor *tensor = graph_find(b->graph, name);
    REQUIRE(b, tensor, "\"%s\" is used, but no earlier node, input or initializer has that name", name);
    const char *reason = import_refusal(b->graph, name);
    REQUIRE(b, !reason, "%s", reason);
    return tensor;
}

// Narrow integers are held as int64, so their arithmetic has to wrap by hand. Overflow of int32 means nothing.
static Tensor *wrap_around(Builder *b, Tensor *x, DType declared) {
    if (x->dtype != DTYPE_I64 || !x->producer || dtype_size(declared) == 8 || declared == DTYPE_I32) return x;
    int64_t range = (int64_t)1 << 8 * dtype_size(declared), lowest = dtype_holds(declared, -1) ? -range / 2 : 0;
    Tensor *from_zero = MAP(b, AND, MAP(b, SUB, x, emit_integer(b, lowest)), emit_integer(b, range - 1));
    return MAP(b, ADD, from_zero, emit_integer(b, lowest));
}

static DType declared_type(const OnnxNode *node, int index) {
    const Tensor *output = node->outputs[index];
    if (!node->op || node->op->keeps_types) return output->declared;
    if (index < COUNT_OF(node->declared) && node->declared[index] != DTYPE_COUNT) return node->declared[index];
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->dtype == output->dtype) return node->inputs[i]->declared;
    return output->declared;
}

static bool stops_gradient(const GraphRequest *request, const char *name) {
    for (int i = 0; i < request->stop_gradient.count; i++)
        if (!fnmatch(request->stop_gradient.items[i], name, 0)) return true;
    return false;
}

// Each name gets a tensor of its own, even where it holds an input's value, so that it has its own gradient.
static void name_output(Builder *b, const OnnxNode *node, int index) {
    Tensor *output = node->outputs[index];
    REQUIRE(b, output, "tutti does not compute its output %d", index);
    DType declared = declared_type(node, index);
    if (output->is_sequence) {
        Tensors elements = output->elements;
        output = graph_clone_tensor(b->graph, output);
        output->is_sequence = true;
        output->elements = elements;
    } else {
        bool fits = (output->name && output->declared == declared) || (node->op && node->op->stays_in_range);
        if (output->name || output->graph != b->graph) output = emit_identity(b, output);
        if (!fits) output = wrap_around(b, output, declared);
        if (stops_gradient(&node->scope->compiled->request, node->proto->output[index]))
            output = emit_stop_gradient(b, output);
    }
    output->declared = declared;
    builder_check(b, graph_name_tensor(output, node->proto->output[index]));
}

static void import_operator(Builder *b, OnnxNode *node) {
    node->op = onnx_op_find(node->proto->domain, node->proto->op_type);
    REQUIRE(b, node->opset >= node->op->since,
            "it had another meaning in opset %" PRId64 "; export the model with opset 11 or later", node->opset);
    node->op->import(b, node);
}

static void import_node(Builder *b, void *context) {
    OnnxNode *node = context;
    const Onnx__NodeProto *proto = node->proto;
    node->builder = b;
    node->inputs = BUILDER_NEW(b, Tensor *, node->input_count);
    node->input_is_read = BUILDER_NEW(b, bool, node->input_count);
    node->attribute_is_read = BUILDER_NEW(b, bool, proto->n_attribute);
    node->outputs = BUILDER_NEW(b, Tensor *, max_int(node->output_count, COUNT_OF(node->declared)));
    for (int i = 0; i < COUNT_OF(node->declared); i++) node->declared[i] = DTYPE_COUNT;
    for (int i = 0; i < node->input_count; i++)
        if (proto->input[i][0] && !table_get(&node->scope->omitted, proto->input[i]))
            node->inputs[i] = import_lookup(b, proto->input[i]);
    int64_t stage = onnx_int(node, "__pipeline_stage", onnx_int(node, "__ipu_number", -1));
    b->origin.stage = (int)min64(max64(stage, -1), INT32_MAX);

    const Onnx__FunctionProto *function = model_function(node->scope->compiled->model, proto);
    if (function)
        import_function_call(b, node, function);
    else
        import_operator(b, node);
    onnx_check_all_read(node);
    const Model *model = node->scope->compiled->model;
    if (!model->ignores_detach) stop_marked_gradients(b, node, &model->clues);
    for (int i = 0; i < node->output_count; i++)
        if (onnx_wants(node, i)) name_output(b, node, i);
}

// Placement and random numbers go by a node's name, so a missing or repeated one is replaced.
static const char *unique_name(Builder *b, Scope *scope, const Onnx__NodeProto *proto) {
    const char *base = node_label(proto), *name = base;
    for (size_t i = scope->node_names.count; table_get(&scope->node_names, name); i++)
        name = arena_format(b->graph->arena, "%s#%zu", base, i);
    table_put(b->graph->arena, &scope->node_names, name, scope);
    return name;
}

static Error *naming_node(const Builder *b, const Onnx__NodeProto *proto, Error *error) {
    return error_wrap(error, "node \"%s\" (%s)", b->origin.name, proto->op_type);
}

// Imports the node, or leaves the graph as it was and returns the reason. That may be the reason of one of its inputs.
static const char *try_node(Builder *b, OnnxNode *node) {
    const Onnx__NodeProto *proto = node->proto;
    const Model *model = node->scope->compiled->model;
    // This is named first, since its inputs are often of types that tutti lacks too.
    if (coverage_is_missing(model, proto))
        return import_reason_of(b, naming_node(b, proto, coverage_refusal(model, proto)));
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *inherited = import_refusal(b->graph, proto->input[i]);
        if (inherited) return inherited;
        if (!node->suspicion) node->suspicion = table_get(&node->scope->suspicions, proto->input[i]);
    }
    const Node *last = b->graph->last;
    Error *error = builder_try(b, b->graph, import_node, node);
    if (!error) return NULL;
    while (b->graph->last != last) graph_remove_node(b->graph, b->graph->last);
    error = naming_node(b, proto, error);
    if (node->scope->depth) builder_raise(b, error); // a loop tries its body, and needs to hear of a failure at once
    const char *reason = import_reason_of(b, error);
    return node->suspicion ? arena_format(b->graph->arena, "%s; %s", reason, node->suspicion) : reason;
}

void import_nodes(Builder *b, Scope *scope, Onnx__NodeProto *const *nodes, size_t count) {
    const GraphRequest *request = &scope->compiled->request;
    for (size_t i = 0; i < count; i++) {
        OnnxNode node = {.scope = scope,
                         .file = scope->compiled->model->file,
                         .proto = nodes[i],
                         .opset = scope->opset,
                         .mode = request->mode,
                         .samples = request->samples,
                         .input_count = (int)nodes[i]->n_input,
                         .output_count = (int)nodes[i]->n_output};
        b->origin.name = unique_name(b, scope, nodes[i]);
        b->origin.id = origin_part_id((uint64_t)scope->depth, i);
        b->origin.role = NODE_OF_MODEL;
        const char *reason = try_node(b, &node);
        for (int j = 0; j < node.output_count; j++) {
            if (!onnx_wants(&node, j)) continue;
            if (reason) import_refuse_later(b, nodes[i]->output[j], reason);
            if (node.suspicion)
                table_put(b->graph->arena, &scope->suspicions, nodes[i]->output[j], (void *)node.suspicion);
        }
    }
}

static void add_leaf(Builder *b, const char *name, TensorKind kind, DType declared, Shape shape, int index) {
    REQUIRE(b, shape_is_valid(shape), "\"%s\" would have the impossible shape %s", name, shape_text(shape).chars);
    Tensor *tensor = graph_add_tensor(b->graph, kind, dtype_computed(declared), shape);
    tensor->declared = declared;
    tensor->index = index;
    builder_check(b, graph_name_tensor(tensor, name));
}

static void import_inputs(Builder *b, const Model *model, const GraphRequest *request) {
    for (int i = 0; i < request->stream_count; i++) {
        const StreamInput *stream = &request->streams[i];
        int input = model_input(model, stream->name);
        if (input < 0) continue;
        if (stream->value)
            builder_check(b, graph_name_tensor(constant_from_file(b, stream->value), stream->name));
        else
            add_leaf(b, stream->name, TENSOR_STREAM, model->inputs.items[input].dtype, stream->shape, i);
    }
}

static void import_constant(Builder *b, OnnxFile *file, const Onnx__TensorProto *proto) {
    TensorRef value;
    Error *error = onnx_file_tensor(file, proto, &value);
    if (error)
        import_refuse_later(b, proto->name, import_reason_of(b, error));
    else
        builder_check(b, graph_name_tensor(constant_from_file(b, &value), proto->name));
}

static void import_initializers(Builder *b, const Model *model, Mode mode) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = graph->initializer[i]->name;
        if (model_input(model, name) >= 0) continue; // it was only the input's default
        int index = model_parameter(model, name);
        const TensorRef *value = index < 0 ? NULL : &model->parameters.items[index].value;
        if (!value)
            import_constant(b, model->file, graph->initializer[i]);
        else if (mode == MODE_RUN && shape_count(value->shape) <= SHAPE_DECIDING_ELEMENTS)
            builder_check(b, graph_name_tensor(constant_from_file(b, value), name));
        else
            add_leaf(b, name, TENSOR_VARIABLE, value->dtype, value->shape, index);
    }
}

void import_model(Builder *b, void *model_work) {
    Compiled *compiled = ((ModelWork *)model_work)->compiled;
    const Onnx__ModelProto *proto = compiled->model->file->model;
    import_inputs(b, compiled->model, &compiled->request);
    import_initializers(b, compiled->model, compiled->request.mode);
    Scope scope = {compiled, &(Table){0}, default_opset(proto->opset_import, proto->n_opset_import, 1)};
    table_put(b->graph->arena, &scope.node_names, LOSS_NODE, &scope);
    import_nodes(b, &scope, proto->graph->node, proto->graph->n_node);
    compiled->suspicions = scope.suspicions;
}
