#include "compiler/graph/builder.h"

#include <inttypes.h>

#include "compiler/graph/op.h"

// Kept apart so that no local variable of the caller lives across setjmp.
static void run_until_failure(Builder *b, void (*body)(Builder *, void *), void *context) {
    jmp_buf escape;
    b->escape = &escape;
    if (!setjmp(escape)) body(b, context);
    b->escape = NULL;
}

Error *builder_try(const Builder *b, Graph *graph, void (*body)(Builder *, void *), void *context) {
    Builder inner = *b;
    if (graph != b->graph) inner = (Builder){.graph = graph, .origin = b->origin, .scratch = b->scratch};
    run_until_failure(&inner, body, context);
    return inner.error;
}

Error *builder_run(Graph *graph, void (*body)(Builder *, void *), void *context) {
    Arena scratch = {0};
    Builder b = {.graph = graph, .origin = origin_unplaced("", PHASE_FORWARD), .scratch = &scratch};
    Error *error = builder_try(&b, graph, body, context);
    graph->most_scratch_bytes = max64(graph->most_scratch_bytes, scratch.bytes);
    arena_free(&scratch);
    return error;
}

void builder_stand_before(Builder *b, Node *node) {
    b->before = node;
    b->origin = node->origin;
    b->guard = node_guard(node);
}

void builder_raise(Builder *b, Error *error) {
    b->error = error;
    longjmp(*b->escape, 1);
}

Tensor *builder_capture(Builder *b, Tensor *tensor) {
    Graph *graph = b->graph;
    if (tensor->graph == graph) return tensor;
    Tensor *stand_in = table_get_bytes(&graph->stand_ins, &tensor, sizeof tensor);
    if (stand_in) return stand_in;
    stand_in = graph_add_tensor(graph, tensor->known ? TENSOR_CONSTANT : TENSOR_ARGUMENT, tensor->dtype, tensor->shape);
    stand_in->declared = tensor->declared;
    stand_in->known = tensor->known;
    if (tensor->known) {
        stand_in->data = builder_value(b, tensor, "a captured constant");
    } else {
        LIST_PUSH(graph->arena, graph->inputs, stand_in);
        LIST_PUSH(graph->arena, graph->captured, tensor);
    }
    table_put_bytes(graph->arena, &graph->stand_ins, arena_copy(graph->arena, &tensor, sizeof tensor), sizeof tensor,
                    stand_in);
    return stand_in;
}

Node *builder_add_node(Builder *b, const Op *op, Tensor *const *inputs, int count, const void *params, size_t size) {
    // What can fail comes first, so that no half-made node is left behind.
    for (int i = 0; i < count; i++) {
        REQUIRE(b, !inputs[i]->is_sequence, "a sequence is used where a tensor is needed");
        builder_capture(b, inputs[i]);
    }
    Node *node = graph_add_node(b->graph, op, NULL, count, b->guard, b->before);
    for (int i = 0; i < count; i++) node_set_input(node, i, builder_capture(b, inputs[i]));
    node->origin = b->origin;
    node_set_params(b->graph, node, params, size);
    return node;
}

Node *emit_node(Builder *b, const Op *op, Tensor *const *inputs, int input_count, int output_count, const void *params,
                size_t params_size) {
    Node *node = builder_add_node(b, op, inputs, input_count, params, params_size);
    for (int i = 0; i < output_count; i++)
        node_add_output(node, graph_add_tensor(b->graph, TENSOR_ACTIVATION, DTYPE_F32, (Shape){0}));
    op->infer(b, node);
    bool known = node_is_foldable(node);
    for (int i = 0; i < output_count; i++) {
        Tensor *output = node->outputs[i];
        REQUIRE(b, shape_is_valid(output->shape), "a result would have the impossible shape %s",
                shape_text(output->shape).chars);
        output->view = view_row_major(output->dtype, output->shape);
        output->declared = output->dtype;
        output->known = known;
    }
    return node;
}

Tensor *emit_constant(Builder *b, DType dtype, Shape shape, const void *data) {
    Tensor *tensor = graph_add_tensor(b->graph, TENSOR_CONSTANT, dtype, shape);
    tensor->known = true;
    tensor->data = arena_copy(b->graph->arena, data, (size_t)view_bytes(&tensor->view));
    return tensor;
}

Tensor *emit_integer(Builder *b, int64_t value) { return emit_constant(b, DTYPE_I64, (Shape){0}, &value); }

const void *builder_value(Builder *b, Tensor *tensor, const char *what) {
    REQUIRE(b, tensor->known, "%s must be known when the job is compiled, but depends on the data or the weights",
            what);
    if (!tensor->data) builder_check(b, graph_outermost(tensor->graph)->evaluator(tensor));
    return tensor->data;
}

Integers builder_integers(Builder *b, Tensor *tensor, const char *what) {
    enum { MOST = 1 << 24 };
    REQUIRE(b, tensor_count(tensor) <= MOST, "%s has %" PRId64 " entries", what, tensor_count(tensor));
    Integers values = {.items = BUILDER_NEW(b, int64_t, tensor_count(tensor)), .count = (int)tensor_count(tensor)};
    dtype_convert(values.items, DTYPE_I64, builder_value(b, tensor, what), tensor->dtype, values.count);
    return values;
}

double builder_number(Builder *b, Tensor *tensor, const char *what) {
    double value;
    REQUIRE(b, tensor_count(tensor) == 1, "%s must be one number, not %s", what, shape_text(tensor->shape).chars);
    dtype_convert(&value, DTYPE_F64, builder_value(b, tensor, what), tensor->dtype, 1);
    return value;
}

bool builder_is_number(Builder *b, Tensor *tensor, double *value) {
    if (!tensor->known || tensor_count(tensor) != 1) return false;
    *value = builder_number(b, tensor, "a number");
    return true;
}

Shape builder_shape(Builder *b, Integers dims) {
    REQUIRE(b, dims.count <= MAX_RANK, "a tensor would have %d dimensions; tutti allows %d", dims.count, MAX_RANK);
    Shape shape = {.rank = dims.count};
    for (int i = 0; i < dims.count; i++) shape.dims[i] = dims.items[i];
    REQUIRE(b, shape_is_valid(shape), "%s is not a possible shape", shape_text(shape).chars);
    return shape;
}
