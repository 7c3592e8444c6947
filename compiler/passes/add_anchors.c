// Stores each anchored tensor for the host. Anchored gradients are differentiate's work.
#include "compiler/onnx/import.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

Tensor *anchored_tensor(Builder *b, const char *anchor, bool *gradient) {
    const char *name = anchor_subject(anchor, gradient);
    Tensor *tensor = graph_find(b->graph, name);
    if (!tensor) {
        Tensors all = graph_list(b->graph, ~0U);
        Nearest nearest = {name};
        for (int i = 0; i < all.count; i++) nearest_offer(&nearest, all.items[i]->name);
        FAIL(b, "anchors: the model has no tensor \"%s\"%s", name, nearest_hint(&nearest).chars);
    }
    const char *reason = import_refusal(b->graph, name);
    REQUIRE(b, !reason, "anchors: \"%s\" cannot be computed: %s", name, reason);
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
        if (!request->anchors[i]) continue;
        bool of_gradient;
        Tensor *tensor = anchored_tensor(b, request->anchors[i], &of_gradient);
        if (!of_gradient && !is_stored(tensor, i)) emit_host_store(b, tensor, RESULT_ANCHOR, i);
    }
}
