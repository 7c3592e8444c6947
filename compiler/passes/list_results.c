// Gives each result a place in its stage's buffer, and lists them for the host.
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

void list_results(Builder *b, void *place_work) {
    Compiled *compiled = ((const PlaceWork *)place_work)->compiled;
    int64_t *ends = SCRATCH_NEW(b, int64_t, compiled->stages);
    FOR_NODES (node, b->graph) {
        if (node->op != &op_host_store) continue;
        Result result = *(const Result *)node->params;
        result.stage = node->origin.stage;
        result.offset = ends[result.stage];
        ends[result.stage] += round_up(view_bytes(&node->outputs[0]->view), sizeof(int64_t));
        node->outputs[0]->address = (Address){.slot = SLOT_RESULTS, .offset = result.offset};
        LIST_PUSH(&compiled->arena, compiled->results, result);
    }
}
