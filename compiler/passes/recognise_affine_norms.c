// Exporters write a group normalisation as one without weights, then a Mul and an Add for each channel:
//
//     ((x - mean) * factor + shift) * scale + bias   becomes   (x - mean) * (factor * scale) + (shift * scale + bias)
//
// The backward pass then needs no passes of its own over the images for `scale` and `bias`.
#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

enum { X, MEAN, FACTOR, SHIFT }; // the operands of MAP_NORMALIZE

// Back through reshapes, to a tensor of the same shape. NULL unless each on the way has just one reader.
static const Node *lone_normalization(Tensor *tensor) {
    const Shape shape = tensor->shape;
    while (tensor->uses.count == 1 && tensor->producer && tensor->producer->op == &op_reshape)
        tensor = tensor->producer->inputs[0];
    return tensor->uses.count == 1 && shape_equal(tensor->shape, shape) ? map_behind(tensor, MAP_NORMALIZE) : NULL;
}

static bool fits_within(const Tensor *small, const Tensor *factor) {
    Shape both;
    return shape_broadcast(small->shape, factor->shape, &both) && shape_equal(both, factor->shape);
}

// A job may place any of the model's nodes by name, so each of those that are replaced leaves a node behind.
static Tensor *emit_merged(Builder *b, const Node *product, int slot, Tensor *bias) {
    const Node *norm = lone_normalization(product->inputs[slot]);
    const Origin of_sum = b->origin;
    Tensor *scale = product->inputs[1 - slot], *factor = norm->inputs[FACTOR];
    Nodes reshapes = {0};
    for (Node *node = product->inputs[slot]->producer; node != norm; node = node->inputs[0]->producer)
        LIST_PUSH(b->scratch, reshapes, node);
    for (int i = reshapes.count - 1; i >= 0; i--) {
        b->origin = reshapes.items[i]->origin;
        factor = emit_identity(b, factor);
    }
    b->origin = product->origin;
    factor = MAP(b, MUL, factor, scale);
    Tensor *shift = MAP(b, MUL, norm->inputs[SHIFT], scale);
    b->origin = of_sum;
    return MAP(b, NORMALIZE, norm->inputs[X], norm->inputs[MEAN], factor, MAP(b, ADD, shift, bias));
}

static Tensor *merged_or_null(Builder *b, Tensor *scaled, Tensor *bias) {
    const Node *product = scaled->uses.count == 1 ? map_behind(scaled, MAP_MUL) : NULL;
    for (int slot = 0; product && slot < 2; slot++) {
        const Node *norm = lone_normalization(product->inputs[slot]);
        // One that is merged already stays, since an anchor's gradient is found through only one replacement.
        if (!norm || map_behind(norm->inputs[SHIFT], MAP_ADD)) continue;
        if (fits_within(product->inputs[1 - slot], norm->inputs[FACTOR]) && fits_within(bias, norm->inputs[FACTOR]))
            return emit_merged(b, product, slot, bias);
    }
    return NULL;
}

static void rewrite(Builder *b, Node *node) {
    Tensor *y = node->output_count ? node->outputs[0] : NULL;
    if (!y || y->known || !map_behind(y, MAP_ADD)) return;
    Tensor *merged = merged_or_null(b, node->inputs[0], node->inputs[1]);
    if (!merged) merged = merged_or_null(b, node->inputs[1], node->inputs[0]);
    if (!merged) return;
    merged->declared = y->declared;
    tensor_replace(y, merged);
}

void recognise_affine_norms(Builder *b, void *unused) {
    (void)unused;
    rewrite_everywhere(b, rewrite);
}
