#include "compiler/graph/twins.h"

#include "compiler/graph/op.h"

Tensor *twin_of(const Twins *twins, const Tensor *tensor) {
    return table_get_bytes(&twins->by_id, &tensor->id, sizeof tensor->id);
}

Tensor *twin_set(Builder *b, Twins *twins, const Tensor *tensor, Tensor *twin) {
    table_put_bytes(b->graph->arena, &twins->by_id, &tensor->id, sizeof tensor->id, twin);
    return twin;
}

Node *emit_twin(Builder *b, Twins *twins, const Node *node) {
    Tensor **inputs = BUILDER_NEW(b, Tensor *, node->input_count);
    for (int i = 0; i < node->input_count; i++) inputs[i] = twin_of(twins, node->inputs[i]);
    Node *copy = builder_add_node(b, node->op, inputs, node->input_count, node->params, node->params_size);
    copy->callee = node->callee;
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *output = node->outputs[i];
        Tensor *twin = graph_clone_tensor(b->graph, output);
        node_add_output(copy, twin);
        twin->known = node_is_foldable(copy);
        twin->base = output->base ? twin_of(twins, output->base) : NULL; // a base is one of the inputs
        twin->offset = output->offset;
        if (!twin_of(twins, output)) twin_set(b, twins, output, twin);
    }
    return copy;
}
