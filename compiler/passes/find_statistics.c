// Traces each running statistic to its variable, now that calls are inlined. One that is a constant has nothing to
// update.
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

void find_statistics(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (node, b->graph) {
        Result *result = node->params;
        if (node->op != &op_host_store || result->kind != RESULT_STATISTIC) continue;
        const Tensor *running = without_identities(node->inputs[0]);
        result->index = running->index;
        if (running->kind != TENSOR_VARIABLE) graph_remove_node(b->graph, node);
    }
}
