#include "compiler/ops/shared_weight.h"

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"

// The products that were summed, one at a time, into `sum`, the last first. None if it was made in any other way.
static Nodes summed_products(Builder *b, const Tensor *sum) {
    Nodes products = {0};
    while (sum) {
        const Node *add = map_behind(sum, MAP_ADD);
        Node *term = (add ? add->inputs[1] : sum)->producer;
        if (!term || term->op != &op_matmul) return (Nodes){0};
        LIST_PUSH(b->graph->arena, products, term);
        sum = add ? add->inputs[0] : NULL;
    }
    return products;
}

// The products' operands in one slot, side by side along the inner dimension.
static Tensor *joined_operands(Builder *b, Nodes products, int slot) {
    Tensor **pieces = BUILDER_NEW(b, Tensor *, products.count);
    for (int i = 0; i < products.count; i++) pieces[products.count - 1 - i] = products.items[i]->inputs[slot];
    return emit_concat(b, pieces, products.count, !slot);
}

// x1 y1 + x2 y2 + ... is [x1 x2 ...] [y1; y2; ...]. Nothing reads the sum after this, so its nodes are removed. The
// product is computed transposed, which is how the weight lies.
static void shared_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    (void)node;
    Nodes products = summed_products(b, dy[0]);
    dx[0] = dy[0];
    if (!products.count) return;
    Tensor *x = joined_operands(b, products, 0), *y = joined_operands(b, products, 1);
    Tensor *x_transposed = emit_flip(b, x), *y_transposed = emit_flip(b, y);
    dx[0] = emit_flip(b, emit_matmul(b, y_transposed, x_transposed));
}

static void arrange_shared(Builder *b, Node *node) {
    (void)b;
    arrange_view(node, &node->inputs[0]->view, 0);
}

static const Op op_shared_weight = {"SharedWeight", .infer = infer_like_input, .gradient = shared_gradient,
                                    .arrange = arrange_shared, .is_view = true};

Tensor *emit_shared_transpose(Builder *b, Tensor *weight) {
    return EMIT_PLAIN(b, &op_shared_weight, emit_flip(b, weight));
}
