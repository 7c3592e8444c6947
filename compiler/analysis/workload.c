#include "compiler/analysis/workload.h"

#include "compiler/compiler.h"
#include "compiler/graph/op.h"

static Workload workload_of(const Graph *graph) {
    Workload workload = {0};
    FOR_NODES (node, graph) {
        if (!node_has_kernel(node) || node->op->is_effect || node->outputs[0]->known) continue;
        workload.kernels++;
        workload.flops += node_flops(node);
        workload.elements += (double)tensor_count(node->outputs[0]);
    }
    for (int i = 0; i < graph->tensors.count; i++)
        if (tensor_is_fed(graph->tensors.items[i])) workload.inputs += (double)tensor_count(graph->tensors.items[i]);
    return workload;
}

Error *workload_measure(const Model *model, const GraphRequest *request, Workload *workload) {
    Compiled forward;
    Error *error = compile_forward(model, request, &forward);
    if (!error) *workload = workload_of(forward.graph);
    compiled_free(&forward);
    return error;
}
