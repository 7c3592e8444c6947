// Traces each running statistic to its variable, now that calls are inlined. One that is a constant has nothing to
// update.
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

void find_statistics(Builder *b, void *unused) {
    (void)unused;
    FOR_NODES (node, b->graph) {
        if (node->op != &op_host_store) continue;
        Result result = *(const Result *)node->params;
        if (result.kind != RESULT_STATISTIC) continue;
        const Tensor *running = without_identities(node->inputs[0]);
        if (running->kind == TENSOR_VARIABLE) {
            result.index = running->index;
            node_set_params(b->graph, node, &result, sizeof result);
        } else {
            graph_remove_node(b->graph, node);
        }
    }
}
