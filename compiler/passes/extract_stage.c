// Copies one stage's nodes into a graph of their own. What they need of other stages arrives in one message for each
// direction and micro-batch. Messages pass between neighbours only, so a stage in between relays a skip connection.
// A tensor crosses as it lies, and its views are made again on the other side, so no kernel sees a difference.
#include <stdlib.h>

#include "compiler/graph/twins.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

typedef struct Extraction {
    Builder *b;
    Stage *stage;
    int here;
    Twins twins; // of the whole graph's tensors
} Extraction;

static int64_t take(int64_t *end, const Tensor *tensor) {
    int64_t offset = *end;
    *end += round_up(view_bytes(&tensor->view), CACHE_LINE);
    return offset;
}

static void set_address(Tensor *tensor, Slot slot, int64_t offset) {
    tensor->external = true;
    tensor->address = (Address){slot, offset};
}

static Tensor *copy_leaf(const Extraction *extraction, const Tensor *tensor) {
    Tensor *leaf = graph_clone_tensor(extraction->b->graph, tensor);
    leaf->name = tensor->name;
    if (leaf->kind == TENSOR_VARIABLE) set_address(leaf, variable_slot(leaf->index), 0);
    if (leaf->kind == TENSOR_STREAM && leaf->index >= 0) {
        extraction->stage->stream_offsets[leaf->index] = take(&extraction->stage->stream_bytes, leaf);
        set_address(leaf, SLOT_STREAMS, extraction->stage->stream_offsets[leaf->index]);
    }
    return leaf;
}

static void copy_node(Extraction *extraction, const Node *node);

static bool views_all_as_it_lies(const Tensor *tensor) {
    return tensor->producer->op->is_view && !tensor->offset && view_equal(&tensor->view, &tensor->base->view);
}

// The tensor's twin. Leaves, views and loads are copied when this stage first reads them.
static Tensor *local(Extraction *extraction, Tensor *tensor) {
    Twins *twins = &extraction->twins;
    if (twin_of(twins, tensor)) return twin_of(twins, tensor);
    if (!tensor->producer) return twin_set(extraction->b, twins, tensor, copy_leaf(extraction, tensor));
    if (views_all_as_it_lies(tensor)) return twin_set(extraction->b, twins, tensor, local(extraction, tensor->base));
    copy_node(extraction, tensor->producer);
    return twin_of(twins, tensor);
}

static void copy_node(Extraction *extraction, const Node *node) {
    Builder *b = extraction->b;
    for (int i = 0; i < node_read_count(node); i++) local(extraction, node->inputs[i]);
    b->origin = node->origin;
    b->origin.stage = extraction->here;
    b->guard = node->guarded && !node_is_everywhere(node) ? twin_of(&extraction->twins, node_guard(node)) : NULL;
    Node *copy = emit_twin(b, &extraction->twins, node);
    for (int i = 0; i < node->output_count; i++) copy->outputs[i]->name = node->outputs[i]->name;
}

static Tensor *emit_crossing(Builder *b, const Node *producer, Priority priority, Tensor *x) {
    b->origin = producer->origin;
    b->origin.priority = priority;
    b->guard = NULL;
    Tensor *copy = EMIT_PLAIN(b, &op_copy, x);
    copy->view = x->view;
    copy->known = false;
    return copy;
}

// `reach` is how many stages beyond its producer's the tensor must travel.
static void cross(Extraction *extraction, Tensor *tensor, int reach) {
    Builder *b = extraction->b;
    const Node *producer = tensor->producer;
    Direction direction = producer->origin.phase == PHASE_FORWARD ? TOWARD_LOSS : TOWARD_INPUT;
    int travelled = (extraction->here - producer->origin.stage) * (direction == TOWARD_LOSS ? 1 : -1);
    if (travelled > 0 && travelled <= reach) {
        Tensor *message = graph_add_tensor(b->graph, TENSOR_STREAM, tensor->dtype, tensor->shape);
        message->view = tensor->view;
        set_address(message, SLOT_INBOX, take(&extraction->stage->inbox_bytes[direction], tensor));
        Tensor *received = emit_crossing(b, producer, PRIORITY_LATE, message);
        received->name = tensor->name;
        twin_set(b, &extraction->twins, tensor, received);
    }
    if (travelled >= 0 && travelled < reach) {
        Tensor *sent = emit_crossing(b, producer, PRIORITY_EARLY, twin_of(&extraction->twins, tensor));
        set_address(sent, SLOT_OUTBOX, take(&extraction->stage->outbox_bytes[direction], tensor));
    }
}

static int *measure_reaches(Builder *b, const Graph *whole) {
    int *reaches = BUILDER_NEW(b, int, whole->tensors.count);
    FOR_NODES (node, whole) {
        for (int i = 0; i < node_read_count(node) && !node_is_everywhere(node); i++) {
            const Node *source = computing_node(node->inputs[i]);
            int *reach = &reaches[tensor_viewed(node->inputs[i])->id];
            if (source) *reach = max_int(*reach, abs(node->origin.stage - source->origin.stage));
        }
    }
    return reaches;
}

void extract_stage(Builder *b, void *stage_work) {
    const StageWork *work = stage_work;
    const Compiled *compiled = work->compiled;
    Stage *stage = work->stage;
    Extraction extraction = {b, stage, work->options.stage};
    stage->stream_offsets = BUILDER_NEW(b, int64_t, compiled->request.feed_count);
    for (int i = 0; i < compiled->request.feed_count; i++) stage->stream_offsets[i] = -1;
    const int *reaches = measure_reaches(b, compiled->graph);
    FOR_NODES (node, compiled->graph) {
        if (node_is_everywhere(node)) continue;
        if (node->origin.stage == extraction.here) copy_node(&extraction, node);
        for (int i = 0; i < node->output_count; i++)
            cross(&extraction, node->outputs[i], reaches[node->outputs[i]->id]);
    }
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        if (result->stage == extraction.here)
            stage->result_bytes =
                round_up(result->offset + shape_count(result->shape) * dtype_size(result->dtype), sizeof(int64_t));
    }
}
