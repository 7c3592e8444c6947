// Constant folding: computes at compile time whatever depends on constants alone. Views stay views, so a broadcast
// stays small.
#include "compiler/passes/passes.h"

void fold_constants(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (node, b->graph) {
        if (node->outputs[0]->known) continue; // only the values that a running node reads are needed
        for (int i = 0; i < node_read_count(node); i++) {
            Tensor *tensor = tensor_viewed(node->inputs[i]);
            if (!tensor->known || !tensor->producer) continue;
            builder_value(b, tensor, "a constant");
            Tensor *constant = graph_clone_tensor(b->graph, tensor);
            constant->kind = TENSOR_CONSTANT;
            tensor_replace(tensor, constant);
        }
    }
}
