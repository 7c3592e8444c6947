// The graph's invariants. A failure here is a fault in a pass, never in the user's model.
#include "compiler/graph/alias.h"
#include "compiler/graph/op.h"

static bool lists_use(const Tensor *tensor, const Node *node, int slot) {
    int index = node->use_indices[slot];
    if (index >= tensor->uses.count) return false;
    return tensor->uses.items[index].node == node && tensor->uses.items[index].slot == slot;
}

static void check_wiring(Builder *b, const Node *node) {
    for (int i = 0; i < node_read_count(node); i++) {
        const Tensor *input = node->inputs[i];
        REQUIRE(b, input->graph == b->graph, "input %d belongs to another graph", i);
        REQUIRE(b, lists_use(input, node, i), "input %d does not list this use", i);
        REQUIRE(b, (input->kind == TENSOR_ACTIVATION) == (input->producer != NULL), "input %d has lost its producer",
                i);
        REQUIRE(b, !input->producer || input->producer->position < node->position, "input %d is made later", i);
        REQUIRE(b, !input->producer || input->producer->origin.phase <= node->origin.phase,
                "input %d is made in a later phase", i);
    }
    for (int i = 0; i < node->after.count; i++)
        REQUIRE(b, node->after.items[i]->position < node->position, "it runs before a node that it must follow");
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        REQUIRE(b, output->producer == node, "output %d names another producer", i);
        REQUIRE(b, node->op->is_view || tensor_storage(output, NULL)->kind != TENSOR_CONSTANT,
                "output %d overwrites a constant", i);
        for (int j = 0; j < output->uses.count; j++)
            REQUIRE(b, output->uses.items[j].node->inputs[output->uses.items[j].slot] == output,
                    "output %d lists a use that is gone", i);
    }
}

// Also infers the outputs again, on copies, and compares.
static void check_node(Builder *b, void *context) {
    const Node *node = context;
    check_wiring(b, node);
    Node again = *node;
    again.outputs = SCRATCH_NEW(b, Tensor *, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        again.outputs[i] = arena_copy(b->scratch, node->outputs[i], sizeof(Tensor));
    node->op->infer(b, &again);
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *held = node->outputs[i], *inferred = again.outputs[i];
        REQUIRE(b, held->dtype == inferred->dtype && shape_equal(held->shape, inferred->shape),
                "output %d is %s%s but should be %s%s", i, dtype_name(held->dtype), shape_text(held->shape).chars,
                dtype_name(inferred->dtype), shape_text(inferred->shape).chars);
    }
}

static Error *verify(Graph *graph, Table *verified) {
    if (table_get(verified, graph->name)) return NULL;
    table_put(graph->arena, verified, graph->name, graph);
    graph_number_nodes(graph);
    FOR_NODES (node, graph) {
        TRY(error_wrap(builder_run(graph, check_node, node), "node \"%s\" (%s)", node->origin.name, node->op->name));
        if (node->callee) TRY(error_wrap(verify(node->callee, verified), "in %s", node->callee->name));
    }
    return alias_check_races(graph);
}

Error *graph_verify(Graph *graph) {
    Error *error = verify(graph, &(Table){0});
    if (error) error->status = STATUS_FAILURE;
    return error;
}
