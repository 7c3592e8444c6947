// Attention as one primitive, which never stores its scores.
#include "compiler/ops/emit.h"

enum { MOST_INPUTS = 5 }; // q, k, v, the mask and the dropout mask

static Shape with_last(Shape shape, int64_t size) {
    shape.dims[shape.rank - 1] = size;
    return shape;
}

static void infer_attention(Builder *b, Node *node) {
    const Tensor *q = node->inputs[ATTENTION_QUERY], *k = node->inputs[ATTENTION_KEY],
                 *v = node->inputs[ATTENTION_VALUE];
    REQUIRE(b, q->dtype == DTYPE_F32 && k->dtype == DTYPE_F32 && v->dtype == DTYPE_F32, "attention needs floats");
    REQUIRE(b, tensor_dim(q, -1) == tensor_dim(k, -1) && tensor_dim(k, -2) == tensor_dim(v, -2),
            "queries %s, keys %s and values %s do not go together", shape_text(q->shape).chars,
            shape_text(k->shape).chars, shape_text(v->shape).chars);
    set_output(node, ATTENTION_OUTPUT_Y, DTYPE_F32, with_last(q->shape, tensor_dim(v, -1)));
    set_output(node, ATTENTION_OUTPUT_STATISTICS, DTYPE_F32, with_last(q->shape, ATTENTION_STATISTIC_COUNT));
}

static void infer_gradient(Builder *b, Node *node) {
    (void)b;
    for (int i = 0; i < 3; i++) set_output(node, i, DTYPE_F32, node->inputs[ATTENTION_GRADIENT_INPUTS + i]->shape);
}

// The tensor's own order, with its last axis innermost.
static AxisOrder order_by_rows(const Tensor *x) {
    AxisOrder own = view_order(&x->view), order = order_row_major();
    for (int i = 0, next = 0; i < x->shape.rank; i++)
        if (own.axes[i] != x->shape.rank - 1) order.axes[next++] = own.axes[i];
    return order;
}

static void want_contiguous_rows(Builder *b, Node *node, int slot) {
    const Tensor *x = node->inputs[slot];
    if (tensor_dim(x, -1) > 1 && x->strides[x->shape.rank - 1] != 1) arrange_input(b, node, slot, order_by_rows(x));
}

static void arrange_masks(Builder *b, Node *node, int q_at) {
    const AttentionParams *params = node->params;
    if (params->masked) want_contiguous_rows(b, node, q_at + ATTENTION_MASK);
    if (params->dropout_scale != 0) arrange_input(b, node, node->input_count - 1, order_row_major());
}

// The result lies as the queries do, so heads that were split off by a view are joined again by one.
static void arrange_attention(Builder *b, Node *node) {
    arrange_masks(b, node, 0);
    arrange_output(node, ATTENTION_OUTPUT_Y, order_by_rows(node->inputs[ATTENTION_QUERY]));
}

static void arrange_gradient(Builder *b, Node *node) {
    want_contiguous_rows(b, node, ATTENTION_GRADIENT_DY);
    arrange_masks(b, node, ATTENTION_GRADIENT_INPUTS);
    for (int i = 0; i < 3; i++) arrange_output(node, i, order_by_rows(node->inputs[ATTENTION_GRADIENT_INPUTS + i]));
}

static double product_flops(const Node *node, int q_at, int over_keys, int over_values) {
    const Tensor *q = node->inputs[q_at], *v = node->inputs[q_at + ATTENTION_VALUE];
    double scores = (double)shape_count(with_last(q->shape, 1)) * (double)tensor_dim(v, -2);
    double depth = (double)(over_keys * tensor_dim(q, -1) + over_values * tensor_dim(v, -1));
    return (((const AttentionParams *)node->params)->causal ? 1 : 2) * scores * depth;
}

static double attention_flops(const Node *node) { return product_flops(node, 0, 1, 1); }
static double gradient_flops(const Node *node) { return product_flops(node, ATTENTION_GRADIENT_INPUTS, 3, 2); }

static void describe_attention(const Node *node, Text *text) {
    const AttentionParams *params = node->params;
    text_add(text, "scale %g%s%s", params->scale, params->causal ? ", causal" : "",
             params->dropout_scale != 0 ? ", dropout" : "");
}

static const Op op_attention_gradient = {"AttentionGradient", .infer = infer_gradient, .arrange = arrange_gradient,
                                         .flops = gradient_flops, .describe = describe_attention};

// A learned mask has a gradient for every score, so here the scores are stored after all.
static Tensor *mask_gradient(Builder *b, const Node *node, Tensor *dy) {
    const AttentionParams *params = node->params;
    Tensor *const *x = node->inputs, *saved = node->outputs[ATTENTION_OUTPUT_STATISTICS];
    int64_t last = dy->shape.rank - 1;
    Tensor *scores =
        MAP(b, ADD, emit_scaled(b, emit_matmul(b, x[ATTENTION_QUERY], emit_flip(b, x[ATTENTION_KEY])), params->scale),
            x[ATTENTION_MASK]);
    Tensor *p = MAP(b, EXP, MAP(b, SUB, scores, emit_slice(b, saved, last, ATTENTION_STATISTIC_SHIFT, 1, 1)));
    p = MAP(b, MUL, p, emit_slice(b, saved, last, ATTENTION_STATISTIC_INVERSE_TOTAL, 1, 1));
    if (params->causal) {
        Tensor *seen = MAP(b, LESS_EQUAL, emit_iota(b, tensor_dim(p, -1), 1, 2), emit_iota(b, tensor_dim(p, -2), 0, 2));
        p = MAP(b, WHERE, seen, p, emit_float(b, 0));
    }
    Tensor *mean = emit_reduce(b, REDUCE_SUM, MAP(b, MUL, dy, node->outputs[ATTENTION_OUTPUT_Y]), 1U << last);
    Tensor *slopes = emit_matmul(b, dy, emit_flip(b, x[ATTENTION_VALUE]));
    if (params->dropout_scale != 0)
        slopes =
            MAP(b, MUL, slopes, emit_scaled(b, emit_cast(b, x[ATTENTION_MASK + 1], DTYPE_F32), params->dropout_scale));
    return MAP(b, MUL, p, MAP(b, SUB, slopes, mean));
}

static void attention_gradient(Builder *b, const Node *node, Tensor *const dy[], Tensor *dx[]) {
    Tensor *inputs[ATTENTION_GRADIENT_INPUTS + MOST_INPUTS] = {dy[0], node->outputs[ATTENTION_OUTPUT_Y],
                                                               node->outputs[ATTENTION_OUTPUT_STATISTICS]};
    for (int i = 0; i < node->input_count; i++) inputs[ATTENTION_GRADIENT_INPUTS + i] = node->inputs[i];
    Node *gradient = emit_node(b, &op_attention_gradient, inputs, ATTENTION_GRADIENT_INPUTS + node->input_count, 3,
                               node->params, node->params_size);
    for (int i = 0; i < 3; i++) dx[i] = gradient->outputs[i];
    if (((const AttentionParams *)node->params)->masked && node->inputs[ATTENTION_MASK]->needs_gradient)
        dx[ATTENTION_MASK] = mask_gradient(b, node, dy[0]);
}

static const Op op_attention = {"Attention",
                                .infer = infer_attention,
                                .gradient = attention_gradient,
                                .arrange = arrange_attention,
                                .flops = attention_flops,
                                .describe = describe_attention};

static Shape with_matrix(Shape shape, int64_t rows, int64_t columns) {
    shape.dims[shape.rank - 2] = rows;
    return with_last(shape, columns);
}

// The leading axes of q, k and v broadcast together, and then two of size 1.
static Shape common_heads(Builder *b, Tensor *const inputs[3]) {
    Shape heads = {0};
    for (int i = 0; i < 3; i++) {
        Shape own = inputs[i]->shape;
        REQUIRE(b, own.rank >= 2, "attention needs matrices, not %s", shape_text(own).chars);
        REQUIRE(b, shape_broadcast(heads, with_matrix(own, 1, 1), &heads), "the heads of %s and %s do not go together",
                shape_text(inputs[0]->shape).chars, shape_text(own).chars);
    }
    return heads;
}

Tensor *emit_attention(Builder *b, AttentionInputs given, AttentionParams params) {
    Tensor *q = given.q, *k = given.k, *inputs[MOST_INPUTS] = {q, k, given.v};
    int count = 3;
    if (given.mask) inputs[count++] = given.mask;
    if (given.dropout_mask) inputs[count++] = given.dropout_mask;
    params.masked = given.mask != NULL;
    Shape heads = common_heads(b, inputs), scores = with_matrix(heads, tensor_dim(q, -2), tensor_dim(k, -2));
    for (int i = 0; i < 3; i++)
        inputs[i] = emit_expand(b, inputs[i], with_matrix(heads, tensor_dim(inputs[i], -2), tensor_dim(inputs[i], -1)));
    for (int i = 3; i < count; i++) inputs[i] = emit_expand(b, inputs[i], scores);
    return emit_node(b, &op_attention, inputs, count, ATTENTION_OUTPUT_COUNT, &params, sizeof params)
        ->outputs[ATTENTION_OUTPUT_Y];
}
