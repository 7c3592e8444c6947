// Records which stages read each weight, and where and when its gradients are finished.
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

void list_parameter_uses(Builder *b, void *place_work) {
    Compiled *compiled = ((const PlaceWork *)place_work)->compiled;
    int count = compiled->model->parameters.count;
    ParameterUse *uses = compiled->parameters = ARENA_NEW(&compiled->arena, ParameterUse, count);
    for (int i = 0; i < count; i++)
        uses[i] = (ParameterUse){.on_stage = ARENA_NEW(&compiled->arena, bool, compiled->stages),
                                 .gradient_stage = {[GRADIENT_DENSE] = -1, [GRADIENT_LOOKUP] = -1}};
    FOR_NODES (node, b->graph) {
        if (node_is_everywhere(node)) continue;
        for (int i = 0; i < node_read_count(node); i++) {
            const Tensor *source = tensor_viewed(node->inputs[i]);
            if (source->kind == TENSOR_VARIABLE) uses[source->index].on_stage[node->origin.stage] = true;
        }
        const Result *result = node->op == &op_host_store ? node->params : NULL;
        if (result && result->kind == RESULT_ROW_GRADIENTS && result->lookup == 0) {
            uses[result->index].is_sparse = true;
            uses[result->index].gradient_stage[GRADIENT_DENSE] = node->origin.stage;
        }
        if (node->op != &op_accumulate) continue;
        int slot = (int)node->outputs[0]->address.slot;
        ParameterUse *use = &uses[parameter_of_slot(slot)];
        const Node *source = computing_node(node->inputs[0]);
        use->gradient_stage[slot - gradient_slot(parameter_of_slot(slot), 0)] = node->origin.stage;
        use->finished = max_int(use->finished, source ? source->position : 0);
    }
}
