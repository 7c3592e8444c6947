// Makes each transfer to or from the host an ordinary node, which the scheduler and the memory plan can see.

#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "runtime/kernels/lookup.h"

Tensor *anchored_tensor(Builder *b, const char *anchor, bool *gradient) {
    const char *name = anchor_subject(anchor, gradient);
    Tensor *tensor = graph_find(b->graph, name);
    if (!tensor) {
        Tensors all = graph_list(b->graph, ~0U);
        Nearest nearest = {name};
        for (int i = 0; i < all.count; i++) nearest_offer(&nearest, all.items[i]->name);
        FAIL(b, "anchors: the model has no tensor \"%s\"; the nearest name is \"%s\"", name, nearest.best);
    }
    REQUIRE(b, !*gradient || tensor->dtype == DTYPE_F32, "anchors: \"%s\" is %s, and has no gradient", name,
            dtype_name(tensor->declared));
    return tensor;
}

static bool is_stored(const Tensor *tensor, int anchor) {
    for (int i = 0; i < tensor->uses.count; i++) {
        const Node *node = tensor->uses.items[i].node;
        const Result *result = node->params;
        if (node->op == &op_host_store && result->kind == RESULT_ANCHOR && result->index == anchor) return true;
    }
    return false;
}

void add_anchors(Builder *b, void *model_work) {
    const GraphRequest *request = &((ModelWork *)model_work)->compiled->request;
    b->origin.name = LOSS_NODE;
    for (int i = 0; i < request->anchor_count; i++) {
        bool of_gradient = true;
        Tensor *tensor = request->anchors[i] ? anchored_tensor(b, request->anchors[i], &of_gradient) : NULL;
        if (!of_gradient && !is_stored(tensor, i)) emit_host_store(b, tensor, RESULT_ANCHOR, i);
    }
}

// Once calls are inlined, each statistic can be traced to its variable. One that is a constant has nothing to update.
void find_statistics(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (node, b->graph) {
        Result *result = node->params;
        if (node->op != &op_host_store || result->kind != RESULT_STATISTIC) continue;
        const Tensor *running = without_identities(node->inputs[0]);
        result->index = running->index;
        if (running->kind != TENSOR_VARIABLE) graph_remove_node(b->graph, node);
    }
}

// The smallest table that the tensor's values, or a view of them, index.
static void find_limit(Arena *arena, const Tensor *tensor, StreamUse *stream) {
    for (int i = 0; i < tensor->uses.count; i++) {
        const Node *node = tensor->uses.items[i].node;
        if (node->op->is_view && tensor_count(node->outputs[0]) >= tensor_count(tensor))
            find_limit(arena, node->outputs[0], stream);
        if (node->op != &op_gather || tensor->uses.items[i].slot != 1 || node->guarded) continue;
        const Tensor *table = without_identities(node->inputs[0]);
        int64_t rows = ((const LookupParams *)node->params)->size;
        if (table->kind != TENSOR_VARIABLE || (stream->limit && stream->limit <= rows)) continue;
        stream->limit = rows;
        stream->counted = arena_format(arena, "rows in %s", table->name);
    }
}

static bool is_data_stream(const Tensor *tensor) { return tensor->kind == TENSOR_STREAM && tensor->index >= 0; }

void describe_streams(Builder *b, void *model_work) {
    for (int i = 0; i < b->graph->tensors.count; i++) {
        const Tensor *tensor = b->graph->tensors.items[i];
        if (!is_data_stream(tensor)) continue;
        StreamUse *stream = &((ModelWork *)model_work)->compiled->streams[tensor->index];
        stream->used = tensor->uses.count > 0;
        stream->dtype = tensor->dtype;
        stream->shape = tensor->shape;
        find_limit(b->graph->arena, tensor, stream);
    }
}

void load_streams(Builder *b, void *unused) {
    (void)unused;
    b->before = b->graph->first;
    for (int i = 0, count = b->graph->tensors.count; i < count; i++) {
        Tensor *stream = b->graph->tensors.items[i];
        if (!is_data_stream(stream) || !stream->uses.count || stream->uses.items[0].node->op == &op_host_load) continue;
        b->origin.name = stream->name ? stream->name : LOSS_NODE;
        Tensor *loaded = emit_host_load(b, stream);
        while (stream->uses.count > 1) {
            Use use = stream->uses.items[0];
            node_set_input(use.node, use.slot, loaded);
            if (use.node->op->is_view) use.node->outputs[0]->base = loaded;
        }
    }
}
