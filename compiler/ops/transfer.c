#include "compiler/ops/transfer.h"

static void infer_init(Builder *b, Node *node) {
    (void)b;
    const View *view = node->params;
    set_output(node, 0, view->dtype, view->shape);
}

static double no_flops(const Node *node) { return (void)node, 0; }

// It copies its last input. Any others only say what it is about.
static void infer_store(Builder *b, Node *node) {
    (void)b;
    const Tensor *value = node->inputs[node->input_count - 1];
    set_output(node, 0, value->dtype, value->shape);
}

static void describe_store(const Node *node, Text *text) {
    static const char *const kinds[] = {"loss",        "score",         "output",   "anchor",
                                        "row numbers", "row gradients", "statistic"};
    text_add(text, "%s", kinds[((const Result *)node->params)->kind]);
}

static const Op op_init = {"Init", .infer = infer_init, .is_opaque = true, .only_allocates = true};
const Op op_host_load = {"HostLoad", .kernel = "Copy", .infer = infer_like_input, .flops = no_flops};
const Op op_host_store = {
    "HostStore",       .kernel = "Copy",           .infer = infer_store, .arrange = arrange_any_strides,
    .flops = no_flops, .describe = describe_store, .is_effect = true};
const Op op_accumulate = {"Accumulate", .infer = infer_like_input, .is_effect = true};
const Op op_copy = {"Copy", .infer = infer_like_input, .flops = no_flops, .is_effect = true};

// It belongs to the outermost graph, so a callee captures it.
Tensor *emit_setting(Builder *b, DType dtype, int64_t count, size_t offset) {
    Tensor *setting = graph_add_tensor(graph_outermost(b->graph), TENSOR_STREAM, dtype, SHAPE(count));
    setting->index = -1;
    setting->external = true;
    setting->address = (Address){SLOT_SETTINGS, (int64_t)offset};
    return builder_capture(b, setting);
}

static Node *emit_with_priority(Builder *b, Priority priority, const Op *op, Tensor *const *inputs, int count,
                                const void *params, size_t size) {
    Node *node = emit_node(b, op, inputs, count, 1, params, size);
    node->origin.priority = priority;
    return node;
}

Tensor *emit_host_load(Builder *b, Tensor *stream, const View *layout) {
    Tensor *buffer = emit_with_priority(b, PRIORITY_LATE, &op_init, NULL, 0, &stream->view, sizeof(View))->outputs[0];
    Tensor *loaded = emit_with_priority(b, PRIORITY_LATE, &op_host_load, TENSORS(buffer, stream), NULL, 0)->outputs[0];
    buffer->view = loaded->view = *layout;
    loaded->base = buffer;
    return loaded;
}

static void emit_store(Builder *b, Tensor *const *inputs, int count, Result result) {
    result.dtype = inputs[count - 1]->dtype;
    result.declared = inputs[count - 1]->declared;
    result.shape = inputs[count - 1]->shape;
    Node *store = emit_with_priority(b, PRIORITY_EARLY, &op_host_store, inputs, count, &result, sizeof result);
    store->outputs[0]->external = true;
}

void emit_host_store(Builder *b, Tensor *x, ResultKind kind, int index) {
    emit_store(b, &x, 1, (Result){.kind = kind, .index = index});
}

void emit_loss_store(Builder *b, Tensor *losses, int term, Tensor *const *streams, int stream_count) {
    Tensor **inputs = BUILDER_NEW(b, Tensor *, stream_count + 1);
    for (int i = 0; i < stream_count; i++) inputs[i] = streams[i];
    inputs[stream_count] = losses;
    emit_store(b, inputs, stream_count + 1, (Result){.kind = RESULT_LOSS, .index = term});
}

void emit_sparse_gradient(Builder *b, Tensor *numbers, Tensor *gradients, int parameter, int lookup) {
    emit_store(b, &numbers, 1, (Result){.kind = RESULT_ROW_NUMBERS, .index = parameter, .lookup = lookup});
    emit_store(b, &gradients, 1, (Result){.kind = RESULT_ROW_GRADIENTS, .index = parameter, .lookup = lookup});
}

void emit_statistic(Builder *b, Tensor *running, Tensor *value, float momentum) {
    emit_store(b, TENSORS(running, value), (Result){.kind = RESULT_STATISTIC, .momentum = momentum});
}

void emit_accumulate(Builder *b, Tensor *gradient, int parameter, GradientKind kind) {
    Tensor *accumulation = emit_setting(b, DTYPE_I64, 3, offsetof(MicroBatchSettings, accumulation));
    Tensor *sum =
        emit_with_priority(b, PRIORITY_EARLY, &op_accumulate, TENSORS(gradient, accumulation), NULL, 0)->outputs[0];
    sum->external = true;
    sum->address = (Address){gradient_slot(parameter, kind), 0};
}
