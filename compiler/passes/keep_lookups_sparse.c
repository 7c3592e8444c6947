// A lookup's gradient is zero but for the rows that it read. Where a table is large and is only ever looked up, this
// hands the host those rows, and so the table-sized gradient is never made.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "runtime/kernels/lookup.h"

// The node that scatters rows into that tensor, or NULL.
static Node *scatter_behind(Tensor *tensor) {
    Node *node = without_identities(tensor)->producer;
    bool scatters_rows = node && node->op == &op_scatter_add && ((const LookupParams *)node->params)->axis == 0;
    return scatters_rows && !node->guarded ? node : NULL;
}

// For a gradient that is ((s0 + s1) + s2) + ..., its scatters from the last to the first. For any other, none.
static Nodes scatters_of(Builder *b, Tensor *gradient) {
    Nodes scatters = {0};
    while (!scatter_behind(gradient)) {
        const Node *sum = map_behind(without_identities(gradient), MAP_ADD);
        if (!sum || sum->guarded || !scatter_behind(sum->inputs[1])) return (Nodes){0};
        LIST_PUSH(b->scratch, scatters, scatter_behind(sum->inputs[1]));
        gradient = sum->inputs[0];
    }
    LIST_PUSH(b->scratch, scatters, scatter_behind(gradient));
    return scatters;
}

// Every replica gets all of a step's rows, which pays only while they are fewer than the table's.
static bool is_worthwhile(const GraphRequest *request, const Tensor *gradient, Nodes scatters) {
    enum { SMALLEST_TABLE = 1 << 14 };
    double rows_read = 0;
    for (int i = 0; i < scatters.count; i++) {
        if (!shape_equal(scatters.items[i]->outputs[0]->shape, gradient->shape)) return false; // it was broadcast
        rows_read +=
            (double)tensor_count(scatters.items[i]->inputs[SCATTER_ADD_INDICES]) * (double)request->micro_batches;
    }
    return rows_read > 0 && tensor_count(gradient) >= SMALLEST_TABLE &&
           2 * rows_read <= (double)tensor_dim(gradient, 0);
}

static int parameter_of(const Node *accumulate) { return parameter_of_slot((int)accumulate->outputs[0]->address.slot); }

void keep_lookups_sparse(Builder *b, void *model_work) {
    const Compiled *compiled = ((const ModelWork *)model_work)->compiled;
    if (!compiled->request.may_be_sparse) return;
    int *gradients = SCRATCH_NEW(b, int, compiled->model->parameters.count);
    Nodes accumulates = {0};
    FOR_NODES (node, b->graph) {
        if (node->op != &op_accumulate) continue;
        gradients[parameter_of(node)]++;
        LIST_PUSH(b->scratch, accumulates, node);
    }
    for (int i = 0; i < accumulates.count; i++) {
        Node *node = accumulates.items[i];
        int parameter = parameter_of(node);
        if (gradients[parameter] > 1 || !compiled->request.may_be_sparse[parameter]) continue;
        Nodes scatters = scatters_of(b, node->inputs[0]);
        if (!is_worthwhile(&compiled->request, node->inputs[0], scatters)) continue;
        for (int lookup = 0; lookup < scatters.count; lookup++) {
            Node *scatter = scatters.items[scatters.count - 1 - lookup];
            b->before = scatter;
            b->origin = scatter->origin;
            emit_sparse_gradient(b, scatter->inputs[SCATTER_ADD_INDICES], scatter->inputs[SCATTER_ADD_UPDATES],
                                 parameter, lookup);
        }
        graph_remove_node(b->graph, node);
    }
}
