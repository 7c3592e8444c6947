// compiler/ops/primitives.h: the records of primitives that passes recognise or make.
#pragma once

#include "compiler/ops/emit.h"

extern const Op op_reshape, op_transpose, op_matmul, op_matmul_bf16, op_matmul_accumulate, op_matmul_onward, op_softmax,
    op_cross_entropy, op_cross_entropy_gradient, op_gather, op_scatter_add;

// Entries start, start + step, ... of one axis.
typedef struct SliceParams {
    int64_t axis, start, count, step;
} SliceParams;

// Whether the node's result is just entries of its first input, so that an elementwise function may come before or
// after.
static inline bool only_picks_entries(const Node *node) { return node->op->is_view || node->op == &op_gather; }
// Picks the same entries as that node, from another tensor of its first input's shape.
Tensor *emit_same_entries(Builder *b, const Node *node, Tensor *from);
// An `arrange` for a view that gives its input as it is.
void arrange_unchanged(Builder *b, Node *node);
// Skips back over reshapes that change nothing.
Tensor *without_identities(Tensor *tensor);
