#include "compiler/graph/op.h"

#include "runtime/program.h"

bool node_is_foldable(const Node *node) {
    if (node->op->is_opaque || node->op->is_effect) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i]->known) return false;
    return true;
}

double node_flops(const Node *node) {
    if (!node_has_kernel(node) || !node->output_count) return 0;
    return node->op->flops ? node->op->flops(node) : (double)tensor_count(node->outputs[0]);
}

double node_seconds(const Node *node) {
    static const double BYTES_PER_SECOND = 3e10;
    if (!node_has_kernel(node)) return 0;
    double bytes = 0;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        Tensor *operand = node_operand(node, i);
        int64_t touched =
            min64(view_bytes(&operand->view), view_bytes(&tensor_viewed(operand)->view)); // for a broadcast
        bytes += (double)(node->op->only_picks ? min64(touched, view_bytes(&node->outputs[0]->view)) : touched);
    }
    // Most elementwise operations are fused later, and then touch no memory.
    return node_flops(node) / NOMINAL_FLOPS_PER_SECOND +
           bytes / BYTES_PER_SECOND * (node->op->is_elementwise ? 0.3 : 1);
}

void infer_like_input(Builder *b, Node *node) {
    (void)b;
    set_output(node, 0, node->inputs[0]->dtype, node->inputs[0]->shape);
}

void arrange_any_strides(Builder *b, Node *node) { (void)b, (void)node; }

void arrange_output(Node *node, int index, AxisOrder order) {
    Tensor *y = node->outputs[index];
    y->view = view_dense(y->dtype, y->shape, order);
}

void arrange_view(Node *node, const View *view, int64_t offset) {
    Tensor *y = node->outputs[0];
    y->view = *view;
    y->base = node->inputs[0];
    y->offset = offset;
}
