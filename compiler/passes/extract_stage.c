// Clones one stage's nodes into a graph of their own. What they need of other stages arrives in one message for each
// direction and micro-batch. Messages pass only between adjacent stages, so a stage in between relays a skip
// connection. A tensor crosses in the layout that it has, and its views are made again on the other side, so no kernel
// sees a difference.
#include <stdlib.h>

#include "compiler/graph/clone.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

typedef struct Extraction {
    Builder *b;
    Stage *stage;
    int here;      // the stage's number
    Clones clones; // of the whole graph's tensors
} Extraction;

// Makes room for the tensor at the end of a buffer, and returns its offset.
static int64_t append(int64_t *end, const Tensor *tensor) {
    int64_t offset = *end;
    *end += round_up(view_bytes(&tensor->view), CACHE_LINE);
    return offset;
}

static void set_address(Tensor *tensor, Slot slot, int64_t offset) {
    tensor->external = true;
    tensor->address = (Address){.slot = slot, .offset = offset};
}

// A leaf is a tensor without a producer. NULL for any other.
static Tensor *clone_leaf(void *context, Tensor *tensor) {
    const Extraction *extraction = context;
    if (tensor->producer) return NULL;
    Stage *stage = extraction->stage;
    Tensor *leaf = graph_clone_tensor(extraction->b->graph, tensor);
    leaf->name = tensor->name;
    if (leaf->kind == TENSOR_VARIABLE) set_address(leaf, variable_slot(leaf->index), 0);
    if (tensor_is_fed(leaf)) {
        stage->stream_offsets[leaf->index] = append(&stage->stream_bytes, leaf);
        set_address(leaf, SLOT_STREAMS, stage->stream_offsets[leaf->index]);
    }
    return leaf;
}

static bool is_identity(const Node *node) {
    if (!node->op->is_view) return false;
    const Tensor *output = node->outputs[0];
    return !output->offset && view_equal(&output->view, &output->base->view);
}

// The node's inputs have their clones.
static void clone_node(void *context, const Node *node) {
    Extraction *extraction = context;
    Builder *b = extraction->b;
    Clones *clones = &extraction->clones;
    if (is_identity(node)) {
        clone_set(b, clones, node->outputs[0], clone_of(clones, node->inputs[0]));
        return;
    }
    b->origin = node->origin;
    b->origin.stage = extraction->here;
    b->guard = node->guarded && !node_is_everywhere(node) ? clone_of(clones, node_guard(node)) : NULL;
    Node *clone = emit_clone(b, clones, node);
    for (int i = 0; i < node->output_count; i++) clone->outputs[i]->name = node->outputs[i]->name;
}

// Leaves, views and loads are cloned when this stage first reads them. They run whatever their guards say.
static void extract_node(Extraction *extraction, const Node *node) {
    CloneRule rule = {.context = extraction, .boundary = clone_leaf, .clone_node = clone_node, .ignores_guards = true};
    for (int i = 0; i < node_read_count(node); i++)
        clone_with_ancestors(extraction->b, &extraction->clones, &rule, node->inputs[i]);
    clone_node(extraction, node);
}

// A copy into a message or out of one.
static Tensor *emit_message_copy(Builder *b, const Node *producer, Priority priority, Tensor *x) {
    b->origin = producer->origin;
    b->origin.priority = priority;
    b->guard = NULL;
    Tensor *copy = EMIT_PLAIN(b, &op_copy, x);
    copy->view = x->view;
    copy->known = false;
    return copy;
}

// Receives the tensor, sends it on, or both. `reach` is how many stages beyond its producer's it must travel.
static void pass_between_stages(Extraction *extraction, Tensor *tensor, int reach) {
    Builder *b = extraction->b;
    const Node *producer = tensor->producer;
    Direction direction = node_is_forward(producer) ? TOWARD_LOSS : TOWARD_INPUT;
    int travelled = (extraction->here - producer->origin.stage) * (direction == TOWARD_LOSS ? 1 : -1);
    if (travelled > 0 && travelled <= reach) {
        Tensor *message = graph_add_tensor(b->graph, TENSOR_STREAM, tensor->dtype, tensor->shape);
        message->view = tensor->view;
        set_address(message, SLOT_INBOX, append(&extraction->stage->inbox_bytes[direction], tensor));
        Tensor *received = emit_message_copy(b, producer, PRIORITY_LATE, message);
        received->name = tensor->name;
        clone_set(b, &extraction->clones, tensor, received);
    }
    if (travelled >= 0 && travelled < reach) {
        Tensor *sent = emit_message_copy(b, producer, PRIORITY_EARLY, clone_of(&extraction->clones, tensor));
        set_address(sent, SLOT_OUTBOX, append(&extraction->stage->outbox_bytes[direction], tensor));
    }
}

// By tensor id: how many stages lie between its producer and its furthest reader.
static int *measure_reaches(Builder *b, const Graph *whole) {
    int *reaches = SCRATCH_NEW(b, int, whole->tensors.count);
    FOR_NODES (node, whole) {
        if (node_is_everywhere(node)) continue;
        for (int i = 0; i < node_read_count(node); i++) {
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
    Extraction extraction = {.b = b, .stage = stage, .here = work->options.stage};
    stage->stream_offsets = ARENA_NEW(&stage->executable.arena, int64_t, compiled->request.stream_count);
    for (int i = 0; i < compiled->request.stream_count; i++) stage->stream_offsets[i] = -1;
    const int *reaches = measure_reaches(b, compiled->graph);
    FOR_NODES (node, compiled->graph) {
        if (node_is_everywhere(node)) continue;
        if (node->origin.stage == extraction.here) extract_node(&extraction, node);
        for (int i = 0; i < node->output_count; i++)
            pass_between_stages(&extraction, node->outputs[i], reaches[node->outputs[i]->id]);
    }
    for (int i = 0; i < compiled->results.count; i++) {
        const Result *result = &compiled->results.items[i];
        if (result->stage == extraction.here)
            stage->result_bytes =
                round_up(result->offset + shape_count(result->shape) * dtype_size(result->dtype), sizeof(int64_t));
    }
}
