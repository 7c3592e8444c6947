// Tensors that tutti cannot compute. Their refusal waits until something needs them.
#include "compiler/graph/op.h"
#include "compiler/onnx/import.h"

static void infer_nothing(Builder *b, Node *node) {
    (void)b;
    (void)node;
}

static void raise_refusal(Builder *b, Node *node) { FAIL(b, "%s", (const char *)node->params); }

// Stands for a tensor that tutti cannot compute. Its params are the reason. One that is still in use when the layouts
// are settled fails then.
static const Op op_refused = {"Refused", .infer = infer_nothing, .arrange = raise_refusal, .is_opaque = true};

const char *import_refusal(const Graph *graph, const char *name) {
    const Tensor *tensor = graph_find(graph, name);
    return tensor && tensor->producer && tensor->producer->op == &op_refused ? tensor->producer->params : NULL;
}

void import_refuse_later(Builder *b, const char *name, const char *reason) {
    Error *taken =
        graph_name_tensor(emit_node(b, &op_refused, NULL, 0, 1, reason, strlen(reason) + 1)->outputs[0], name);
    if (!taken) return;
    error_free(taken);
    FAIL(b, "%s", reason);
}

const char *import_reason_of(Builder *b, Error *error) {
    if (error->status != STATUS_BAD_INPUT) builder_raise(b, error);
    const char *reason = arena_format(b->graph->arena, "%s", error->message);
    error_free(error);
    return reason;
}

Tensor *import_scored(Builder *b, const Model *model, const char *name) {
    const char *reason = import_refusal(b->graph, name);
    for (int i = 0; i < model->outputs.count && reason; i++) {
        const char *other = model->outputs.items[i];
        const Tensor *output = graph_find(b->graph, other);
        if (output && output->dtype == DTYPE_F32 && !import_refusal(b->graph, other))
            FAIL(b, "%s; loss.output may name an output that does not depend on this, such as \"%s\"", reason, other);
    }
    return import_lookup(b, name);
}
