// Lets a product add a weight's gradient straight to the step's. With few samples in a micro-batch, writing the
// gradient out and reading it back would take a good part of the product's time.
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "runtime/kernels/accumulate.h"

// A view that starts where its input does, and has one reader.
static bool is_lone_view(const Tensor *tensor) {
    return tensor->uses.count == 1 && tensor->producer && tensor->producer->op->is_view && !tensor->offset;
}

// The product whose whole result the gradient is, where nothing else reads it.
static Node *product_behind(Tensor *gradient) {
    Tensor *tensor = gradient;
    while (is_lone_view(tensor)) tensor = tensor->producer->inputs[0];
    Node *node = tensor->producer;
    if (tensor->uses.count != 1 || !node || node->op != &op_matmul || node->guarded) return NULL;
    return tensor->shape.rank == 2 && tensor_count(tensor) == tensor_count(gradient) ? node : NULL;
}

static void fuse(Builder *b, Node *accumulate) {
    Node *product = product_behind(accumulate->inputs[0]);
    if (!product || accumulate->guarded || product->origin.phase != accumulate->origin.phase) return;
    if (tensor_dim(product->inputs[0], 1) > DEEPEST_ACCUMULATED_PRODUCT) return;
    Tensor *inputs[] = {product->inputs[0], product->inputs[1], accumulate->inputs[1]};
    Node *fused = graph_add_node(b->graph, &op_matmul_accumulate, inputs, COUNT_OF(inputs), NULL, product);
    Tensor *sum = accumulate->outputs[0];
    fused->origin = product->origin;
    sum->view = product->outputs[0]->view;
    node_add_output(fused, sum);
    graph_remove_node(b->graph, accumulate);
}

void fuse_accumulation(Builder *b, void *stage_work) {
    if (!((const StageWork *)stage_work)->options.shortcuts) return;
    FOR_NODES (node, b->graph) {
        if (node->op == &op_accumulate) fuse(b, node);
    }
    remove_dead_nodes(b, NULL);
}
