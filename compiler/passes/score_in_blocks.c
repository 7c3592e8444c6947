// The logits of a language model are its largest tensor by far. This makes them a block of rows at a time, and in
// training finds each block's gradients at once, so that no block is kept and nothing is computed twice:
//
//     for each block:  logits = h[block] W + bias      losses[block] = CrossEntropy(logits)
//                      dlogits = its gradient          dh[block] = dlogits W'      dW = dW, with its chains carried on
//
// The rows that have a label are first moved to the front, and a block that has none is skipped. The other rows of h
// are cleared, since the CPU's products pass over rows of zeros. No bit changes, as such a row adds only zeros to the
// chains. A bias's gradient is a blocked sum, in which a row's place matters, so with one the rows stay where they are.
#include <string.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"
#include "runtime/kernels/arithmetic.h"

enum { LOSS_OUTPUTS = 3 };

// The nodes that touch the logits or their gradient. Those that the graph lacks are NULL.
typedef struct Head {
    Node *product, *loss, *gradient;
    Tensor *bias;
    Node *input_gradient, *weight_gradient, *bias_gradient;
    Nodes after_loss; // forward nodes that depend on the losses
    int64_t rows, classes;
} Head;

// ---- Finding it.

// The kernels that read the tensor, through any views.
static Nodes readers_of(Builder *b, Tensor *tensor) {
    Tensors views = {0};
    Nodes readers = {0};
    LIST_PUSH(b->scratch, views, tensor);
    for (int i = 0; i < views.count; i++) {
        for (int j = 0; j < views.items[i]->uses.count; j++) {
            Node *node = views.items[i]->uses.items[j].node;
            if (node->op->is_view)
                LIST_PUSH(b->scratch, views, node->outputs[0]);
            else
                LIST_PUSH(b->scratch, readers, node);
        }
    }
    return readers;
}

// Whether the tensor is all of what it views, with the same rows in the same order.
static bool has_plain_rows(const Head *head, Tensor *tensor) {
    const Tensor *root = tensor_viewed(tensor);
    return tensor->shape.rank && tensor_dim(tensor, -1) == head->classes &&
           tensor_count(tensor) == tensor_count(root) && view_has_order(&tensor->view, order_row_major()) &&
           view_has_order(&root->view, order_row_major());
}

static bool find_product(Builder *b, Head *head) {
    Tensor *logits = head->loss->inputs[CROSS_ENTROPY_LOGITS];
    if (!has_plain_rows(head, logits)) return false;
    Nodes readers = readers_of(b, tensor_viewed(logits));
    for (int i = 0; i < readers.count; i++) {
        if (readers.items[i] == head->loss) continue;
        if (readers.items[i]->op != &op_cross_entropy_gradient || head->gradient) return false;
        head->gradient = readers.items[i];
    }
    const Node *sum = map_behind(tensor_viewed(logits), MAP_ADD);
    if (sum) {
        int slot = tensor_count(sum->inputs[0]) == head->classes ? 0 : 1;
        head->bias = sum->inputs[slot];
        logits = sum->inputs[1 - slot];
        if (tensor_count(head->bias) != head->classes || tensor_dim(head->bias, -1) != head->classes) return false;
        if (!has_plain_rows(head, logits) || readers_of(b, tensor_viewed(logits)).count != 1) return false;
    }
    head->product = tensor_viewed(logits)->producer;
    return head->product && head->product->op == &op_matmul &&
           shape_equal(head->product->outputs[0]->shape, SHAPE(head->rows, head->classes));
}

// A gradient's node shares the origin of the node that it is for.
static bool find_gradients(Builder *b, Head *head) {
    Tensor *dlogits = head->gradient->outputs[0];
    Nodes readers = readers_of(b, dlogits);
    for (int i = 0; i < readers.count; i++) {
        Node *node = readers.items[i], **role = NULL;
        if (node->op == &op_matmul && node->origin.id == head->product->origin.id) {
            int slot = tensor_viewed(node->inputs[0]) == dlogits ? 0 : 1;
            const Tensor *other = tensor_viewed(node->inputs[1 - slot]);
            if (other == tensor_viewed(head->product->inputs[MATMUL_A]))
                role = &head->weight_gradient;
            else if (slot == MATMUL_A && other == tensor_viewed(head->product->inputs[MATMUL_B]))
                role = &head->input_gradient;
        } else if (head->bias && !strcmp(node->op->name, "Reduce")) {
            const ReduceParams *params = node->params;
            if (params->kind == REDUCE_SUM && params->reduced == head->rows && params->inner == head->classes)
                role = &head->bias_gradient;
        }
        if (!role || *role) return false;
        *role = node;
    }
    return true;
}

// They are to follow the blocks into the backward pass, so no other backward node and no other stage may need them.
static bool find_nodes_after_loss(Builder *b, Head *head) {
    bool *depends = SCRATCH_NEW(b, bool, graph_number_nodes(b->graph));
    depends[head->loss->position] = true;
    for (Node *node = head->loss->next; node; node = node->next) {
        for (int i = 0; i < node_read_count(node); i++) {
            const Node *source = node->inputs[i]->producer;
            bool is_own = node == head->gradient && source == head->loss;
            depends[node->position] |= source && depends[source->position] && !is_own;
        }
        if (!depends[node->position]) continue;
        if (!node_is_forward(node) || node->op == &op_copy || node->position > head->gradient->position) return false;
        LIST_PUSH(b->scratch, head->after_loss, node);
    }
    return true;
}

static bool find_head(Builder *b, Node *loss, Head *head) {
    const Tensor *logits = loss->inputs[CROSS_ENTROPY_LOGITS];
    *head = (Head){.loss = loss, .rows = tensor_count(loss->outputs[0]), .classes = tensor_dim(logits, -1)};
    if (loss->guarded || !find_product(b, head) || head->product->guarded) return false;
    if (tensor_viewed(head->product->inputs[MATMUL_A]) == tensor_viewed(head->product->inputs[MATMUL_B])) return false;
    return !head->gradient || (find_gradients(b, head) && find_nodes_after_loss(b, head));
}

// ---- Making the blocks.

typedef struct Blocks {
    Builder *b;
    const Head *head;
    Tensor *h, *labels, *dlosses; // by row, in the order that they are scored
    Tensors losses[LOSS_OUTPUTS], input_gradients;
    Tensor *weight_gradient;
    Tensor *bias_partials; // of the blocked sum's present block
    Tensors bias_blocks;
} Blocks;

static Tensor *flattened(Builder *b, Tensor *x) { return emit_reshape(b, x, SHAPE(tensor_count(x))); }

static Tensor *has_label(Builder *b, const Head *head, Tensor *labels) {
    const CrossEntropyParams *params = head->loss->params;
    return emit_cast(b, MAP(b, NOT, MAP(b, EQUAL, labels, emit_integer(b, params->ignore_index))), DTYPE_F32);
}

// What a skipped block would have given.
static Tensor *or_zeros(Builder *b, Tensor *x) {
    Tensor *guard = b->guard;
    if (!guard) return x;
    b->guard = NULL;
    Tensor *result = MAP(b, WHERE, guard, x, emit_float(b, 0));
    b->guard = guard;
    return result;
}

static void carry_weight_gradient_on(Blocks *blocks, Tensor *h, Tensor *dlogits) {
    Builder *b = blocks->b;
    const Head *head = blocks->head;
    bool is_transposed = tensor_viewed(head->weight_gradient->inputs[MATMUL_A]) == head->gradient->outputs[0];
    Tensor *left = emit_flip(b, is_transposed ? dlogits : h), *right = is_transposed ? h : dlogits;
    blocks->weight_gradient = blocks->weight_gradient
                                  ? EMIT_PLAIN(b, &op_matmul_onward, left, right, blocks->weight_gradient)
                                  : EMIT_PLAIN(b, &op_matmul, left, right);
}

// Follows the blocked sum of runtime/kernels/arithmetic.h, with a row for each partial sum.
static void carry_bias_gradient_on(Blocks *blocks, Tensor *dlogits, int64_t first) {
    Builder *b = blocks->b;
    int64_t rows = tensor_dim(dlogits, 0);
    for (int64_t row = 0; row < rows; row += SUM_PARTIALS) {
        int64_t count = min64(SUM_PARTIALS, rows - row), end = first + row + count;
        Tensor *terms = emit_slice(b, dlogits, 0, row, count, 1);
        if (count < SUM_PARTIALS) terms = emit_place(b, terms, 0, SUM_PARTIALS, 0, 1);
        blocks->bias_partials = MAP(b, ADD, terms, blocks->bias_partials ? blocks->bias_partials : emit_float(b, 0));
        if (end % SUM_BLOCK && end < blocks->head->rows) continue;
        LIST_PUSH(b->scratch, blocks->bias_blocks, emit_reduce(b, REDUCE_SUM, blocks->bias_partials, 1U << 0));
        blocks->bias_partials = NULL;
    }
}

// CumSum adds in order and in float64.
static Tensor *finish_bias_gradient(const Blocks *blocks) {
    Builder *b = blocks->b;
    Tensor *by_class = emit_flip(b, emit_concat(b, blocks->bias_blocks.items, blocks->bias_blocks.count, 0));
    return emit_shifted(b, emit_pick(b, emit_cum_sum(b, by_class), 1, blocks->bias_blocks.count - 1), 0);
}

static void emit_block(Blocks *blocks, int64_t first, int64_t count) {
    Builder *b = blocks->b;
    const Head *head = blocks->head;
    Tensor *weights = head->product->inputs[MATMUL_B];
    b->guard = NULL;
    Tensor *labels = emit_slice(b, blocks->labels, 0, first, count, 1),
           *h = emit_slice(b, blocks->h, 0, first, count, 1);
    if (first > 0 && !head->bias_gradient) {
        Tensor *any = emit_reshape(b, emit_reduce(b, REDUCE_MAX, has_label(b, head, labels), 1U << 0), (Shape){0});
        b->guard = emit_cast(b, any, DTYPE_BOOL);
    }
    b->origin.name = head->product->origin.name;
    Tensor *logits = EMIT_PLAIN(b, &op_matmul, h, weights);
    if (head->bias) logits = MAP(b, ADD, logits, flattened(b, head->bias));
    b->origin.name = head->loss->origin.name;
    Node *loss = emit_cross_entropy(b, logits, labels, *(const CrossEntropyParams *)head->loss->params);
    for (int i = 0; i < LOSS_OUTPUTS; i++) LIST_PUSH(b->scratch, blocks->losses[i], or_zeros(b, loss->outputs[i]));
    if (!head->gradient) return;

    Tensor *dlogits = EMIT(b, &op_cross_entropy_gradient, (const CrossEntropyParams *)head->gradient->params,
                           emit_slice(b, blocks->dlosses, 0, first, count, 1), logits, labels, loss->outputs[1]);
    b->origin.name = head->product->origin.name;
    if (head->weight_gradient) carry_weight_gradient_on(blocks, h, dlogits);
    if (head->bias_gradient) carry_bias_gradient_on(blocks, dlogits, first);
    if (head->input_gradient)
        LIST_PUSH(b->scratch, blocks->input_gradients,
                  or_zeros(b, EMIT_PLAIN(b, &op_matmul, dlogits, emit_flip(b, weights))));
}

// `order` may be NULL, for rows that stay where they are.
static Tensor *reordered(Builder *b, Tensor *x, Tensor *order) { return order ? emit_gather(b, x, order, 0) : x; }

typedef struct Replacement {
    Tensor *original, *result;
} Replacement;
typedef LIST(Replacement) Replacements;

static void add_replacement(Builder *b, Replacements *replacements, const Node *node, int output, Tensor *result) {
    Tensor *original = node->outputs[output];
    LIST_PUSH(b->scratch, *replacements, (Replacement){original, emit_reshape(b, result, original->shape)});
}

static Replacements emit_blocks(Builder *b, const Head *head, int64_t block_rows) {
    Tensor *labels = flattened(b, head->loss->inputs[CROSS_ENTROPY_LABELS]);
    Tensor *order = head->bias_gradient ? NULL : emit_sorting_order(b, has_label(b, head, labels), /* falls = */ true);
    Blocks blocks = {.b = b, .head = head, .h = reordered(b, head->product->inputs[MATMUL_A], order)};
    blocks.labels = reordered(b, labels, order);
    Tensor *is_labelled = emit_cast(b, emit_unsqueeze(b, has_label(b, head, blocks.labels), 1), DTYPE_BOOL);
    blocks.h = MAP(b, WHERE, is_labelled, blocks.h, emit_float(b, 0));
    if (head->gradient)
        blocks.dlosses = reordered(b, flattened(b, head->gradient->inputs[CROSS_ENTROPY_GRADIENT_DLOSS]), order);
    for (int64_t first = 0; first < head->rows; first += block_rows)
        emit_block(&blocks, first, min64(block_rows, head->rows - first));

    b->guard = NULL;
    Tensor *back = order ? emit_sorting_order(b, order, /* falls = */ false) : NULL;
    Replacements replacements = {0};
    for (int i = 0; i < LOSS_OUTPUTS; i++)
        add_replacement(b, &replacements, head->loss, i,
                        reordered(b, emit_concat(b, blocks.losses[i].items, blocks.losses[i].count, 0), back));
    if (head->input_gradient)
        add_replacement(
            b, &replacements, head->input_gradient, 0,
            reordered(b, emit_concat(b, blocks.input_gradients.items, blocks.input_gradients.count, 0), back));
    if (head->weight_gradient) add_replacement(b, &replacements, head->weight_gradient, 0, blocks.weight_gradient);
    if (head->bias_gradient) add_replacement(b, &replacements, head->bias_gradient, 0, finish_bias_gradient(&blocks));
    return replacements;
}

static void rewrite(Builder *b, const Head *head, int64_t block_rows) {
    Node *place = head->gradient ? head->gradient : head->loss, *before = place->previous;
    builder_stand_before(b, place);
    b->origin.priority = PRIORITY_NORMAL;
    b->origin.is_urgent = true; // or all the blocks would wait for the weights' gradients
    Replacements replacements = emit_blocks(b, head, block_rows);
    for (Node *node = before->next; node != place; node = node->next) settle_layout(b, node);
    for (int i = 0; i < replacements.count; i++)
        replace_with_views(replacements.items[i].original, replacements.items[i].result);
    for (int i = 0; i < head->after_loss.count; i++) {
        head->after_loss.items[i]->origin.phase = PHASE_BACKWARD;
        graph_move_node(b->graph, head->after_loss.items[i], place);
    }
}

// A block must be tall enough that packing the weights for it, and passing over their gradient, cost little.
static int64_t rows_of_block(const StageOptions *options, const Node *loss) {
    int64_t classes = tensor_dim(loss->inputs[CROSS_ENTROPY_LOGITS], -1);
    return round_up(max64(options->fewest_block_rows, options->block_logits / classes), SUM_PARTIALS);
}

// Even a single block gains by leaving rows out, if it is large.
static bool is_worthwhile(const StageOptions *options, const Node *loss, int64_t block_rows) {
    return tensor_count(loss->outputs[0]) > block_rows ||
           tensor_count(loss->inputs[CROSS_ENTROPY_LOGITS]) > options->block_logits;
}

void score_in_blocks(Builder *b, void *stage_work) {
    const StageOptions *options = &((const StageWork *)stage_work)->options;
    if (!options->fewest_block_rows) return;
    Nodes losses = {0};
    FOR_NODES (node, b->graph)
        if (node->op == &op_cross_entropy) LIST_PUSH(b->scratch, losses, node);
    for (int i = 0; i < losses.count; i++) {
        Head head;
        int64_t block_rows = rows_of_block(options, losses.items[i]);
        if (!is_worthwhile(options, losses.items[i], block_rows) || !find_head(b, losses.items[i], &head)) continue;
        rewrite(b, &head, block_rows);
        remove_dead_nodes(b, NULL);
    }
}
