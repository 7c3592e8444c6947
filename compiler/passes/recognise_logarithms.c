// Replaces Log(Sigmoid(x)) and its kin with formulas that stay finite, in value and in gradient. The tensors in between
// stay in the graph for whatever else reads them.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/logarithms.h"
#include "compiler/passes/passes.h"

static void stabilise(Builder *b, Node *node) {
    if (node->output_count != 1 || !map_behind(node->outputs[0], MAP_LOG)) return;
    Tensor *stable = emit_stable_log(b, node->inputs[0]);
    if (!stable) return;
    stable->declared = node->outputs[0]->declared;
    tensor_replace(node->outputs[0], stable);
}

void recognise_logarithms(Builder *b, void *unused) {
    (void)unused;
    rewrite_everywhere(b, stabilise);
}
