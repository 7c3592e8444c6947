// Gives every tensor its layout, which is its strides, from first node to last. Sums run in memory order, so this comes
// before anything that depends on the ranks.
#include "compiler/ops/emit.h"
#include "compiler/passes/passes.h"

void settle_layout(Builder *b, Node *node) {
    builder_stand_before(b, node);
    if (node->op->arrange)
        node->op->arrange(b, node);
    else
        for (int i = 0; i < node->input_count; i++) arrange_input(b, node, i, order_row_major());
}

void settle_layouts(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (node, b->graph) settle_layout(b, node);
}

void replace_with_views(Tensor *tensor, Tensor *replacement) {
    assert(view_equal(&tensor->view, &replacement->view));
    for (int i = 0; i < tensor->uses.count; i++) {
        Tensor *output = tensor->uses.items[i].node->outputs[0];
        if (output->base == tensor) output->base = replacement;
    }
    tensor_replace(tensor, replacement);
}
