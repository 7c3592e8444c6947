// Moves into a program of their own the backward nodes that no other stage waits for, so that a timetable can run
// them when the stage would otherwise be idle.
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

// Whether it fills a message, or feeds a node that stays in the backward phase.
static bool is_urgent(const Node *node) {
    if (node->op == &op_copy || node->origin.is_urgent) return true;
    for (int i = 0; i < node->output_count; i++)
        for (int j = 0; j < node->outputs[i]->uses.count; j++)
            if (node->outputs[i]->uses.items[j].node->origin.phase == PHASE_BACKWARD) return true;
    return false;
}

void defer_weight_gradients(Builder *b, void *stage_work) {
    if (!((const StageWork *)stage_work)->options.defer_weight_gradients) return;
    FOR_NODES_REVERSED (node, b->graph) {
        if (node->origin.phase == PHASE_BACKWARD && !is_urgent(node)) node->origin.phase = PHASE_WEIGHT_GRADIENTS;
    }
}
