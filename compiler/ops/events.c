#include "compiler/ops/events.h"

typedef struct EventParams {
    Event event;
    int64_t dtype;
    Shape shape;
} EventParams;

static void infer_event(Builder *b, Node *node) {
    (void)b;
    const EventParams *params = node->params;
    set_output(node, 0, (DType)params->dtype, params->shape);
}

static double no_flops(const Node *node) { return (void)node, 0; }

static void describe_event(const Node *node, Text *text) {
    static const char *const words[] = {[EVENT_SEND] = "send to shard",
                                        [EVENT_RECEIVE] = "receive from shard",
                                        [EVENT_SENT] = "wait for sends",
                                        [EVENT_FETCH_WEIGHT] = "fetch weight",
                                        [EVENT_WEIGHT_FETCHED] = "wait for weight",
                                        [EVENT_SCATTER_GRADIENT] = "scatter gradient",
                                        [EVENT_GRADIENT_SCATTERED] = "add gradient"};
    const Event *event = node->params;
    text_add(text, "%s", words[event->kind]);
    if (event->kind != EVENT_SENT) text_add(text, " %d", event->subject);
}

const Op op_event = {"Event", .infer = infer_event, .flops = no_flops, .describe = describe_event, .is_effect = true};

Tensor *emit_event(Builder *b, Event event, Tensor *const *inputs, int count, const View *result) {
    EventParams params = {event, result ? result->dtype : DTYPE_F32, result ? result->shape : SHAPE(0)};
    Tensor *guard = b->guard;
    b->guard = NULL;
    Node *node = emit_node(b, &op_event, inputs, count, 1, &params, sizeof params);
    b->guard = guard;
    node->origin.priority = PRIORITY_NORMAL; // so that all ranks keep one order
    return node->outputs[0];
}
