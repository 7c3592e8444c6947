// With bf16, the products of two matrices round their inputs. Gradients are in place by now, so theirs do too.
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

void lower_precision(Builder *b, void *model_work) {
    if (!((const ModelWork *)model_work)->compiled->request.bf16) return;
    FOR_NODES (node, b->graph) {
        if (node->op == &op_matmul && node->inputs[0]->shape.rank == 2 && tensor_count(node->inputs[0]))
            node->op = &op_matmul_bf16;
    }
}
