#include "compiler/shards/sums.h"

#include <math.h>

#include "compiler/ops/primitives.h"
#include "compiler/shards/rules.h"
#include "runtime/kernels/arithmetic.h"
#include "runtime/kernels/lookup.h"

// ---- A product whose chains are cut. Its relay's blocks are columns, so that each shard packs its weights only once.

typedef struct Chains {
    Builder *b;
    Tensor *left, *right;
    int64_t depth, width; // of one round, and of one block
} Chains;

static Tensor *extend_chains(const void *context, int round, int block, Tensor *so_far) {
    const Chains *chains = context;
    Builder *b = chains->b;
    const int64_t last = chains->left->shape.rank - 1, first = block * chains->width;
    Tensor *left = emit_slice(b, chains->left, last, round * chains->depth, chains->depth, 1);
    Tensor *rows = emit_slice(b, chains->right, last - 1, round * chains->depth, chains->depth, 1);
    Tensor *right = emit_slice(b, rows, last, first, min64(chains->width, tensor_dim(rows, -1) - first), 1);
    return so_far ? EMIT_PLAIN(b, &op_matmul_onward, left, right, so_far) : EMIT_PLAIN(b, &op_matmul, left, right);
}

// More blocks mean less waiting for the first and the last, until a block is too small for a tile or for a message.
static int64_t block_width(Shard shard, const Node *product) {
    enum { TILE_COLUMNS = 64, BLOCKS_FOR_EACH_SHARD = 6, WORTH_A_MESSAGE = 1 << 23 };
    int64_t most =
        min64(BLOCKS_FOR_EACH_SHARD * shard.count, (int64_t)(node_flops(product) / shard.count / WORTH_A_MESSAGE));
    return round_up(divide_up(tensor_dim(product->outputs[0], -1), max64(most, 1)), TILE_COLUMNS);
}

static Tensor *emit_product(Shard shard, const Node *node, Tensor *const *parts, Cut cut, double *waiting) {
    Shape shape = node->outputs[0]->shape;
    const int64_t last = shape.rank - 1, columns = shape.dims[last];
    Chains chains = {shard.b, parts[MATMUL_A], parts[MATMUL_B], cut_entries(cut, shard.own).count,
                     block_width(shard, node)};
    Relay relay = {.rounds = (int)(tensor_dim(node->inputs[MATMUL_A], -1) / cut.period),
                   .blocks = (int)divide_up(columns, chains.width),
                   .add = extend_chains,
                   .context = &chains};
    View *views = SCRATCH_NEW(shard.b, View, relay.blocks);
    for (int i = 0; i < relay.blocks; i++) {
        shape.dims[last] = min64(chains.width, columns - i * chains.width);
        views[i] = view_row_major(DTYPE_F32, shape);
    }
    relay.block_views = views;
    *waiting += node_seconds(node) / (shard.count * relay.rounds * relay.blocks) * (shard.count - 1);
    return emit_concat(shard.b, emit_relay(shard, &relay), relay.blocks, last);
}

// ---- A table that is cut along the axis that is looked up.

typedef struct OwnRows {
    Tensor *is_own, *rows; // for each index; `rows` counts in this shard's part
} OwnRows;

// Others' rows become `elsewhere`.
static OwnRows find_own_rows(Shard shard, Tensor *indices, Cut cut, int64_t elsewhere) {
    Builder *b = shard.b;
    Stripes own = cut_entries(cut, shard.own);
    Tensor *zero = emit_integer(b, 0), *from_end = MAP(b, ADD, indices, emit_integer(b, cut.period));
    Tensor *rows =
        MAP(b, SUB, MAP(b, WHERE, MAP(b, LESS, indices, zero), from_end, indices), emit_integer(b, own.first));
    Tensor *is_own = MAP(b, AND, MAP(b, LESS_EQUAL, zero, rows), MAP(b, LESS, rows, emit_integer(b, own.count)));
    return (OwnRows){is_own, MAP(b, WHERE, is_own, rows, emit_integer(b, elsewhere))};
}

typedef struct Lookup {
    Builder *b;
    Tensor *is_own, *values;
} Lookup;

static Tensor *put_own_rows(const void *context, int round, int block, Tensor *so_far) {
    (void)round, (void)block;
    const Lookup *lookup = context;
    return MAP(lookup->b, WHERE, lookup->is_own, lookup->values,
               so_far ? so_far : emit_like(lookup->b, lookup->values, 0));
}

// Every shard gets each element from the shard that owns it.
static Tensor *emit_owners_values(Shard shard, Tensor *is_own, Tensor *values, Shape shape) {
    Lookup lookup = {shard.b, is_own, values};
    View view = view_row_major(values->dtype, shape);
    return *emit_relay(
        shard, &(Relay){.rounds = 1, .blocks = 1, .block_views = &view, .add = put_own_rows, .context = &lookup});
}

static Tensor *emit_lookup(Shard shard, const Node *node, Tensor *const *parts, Cut cut) {
    Builder *b = shard.b;
    Tensor *indices = parts[GATHER_INDICES];
    OwnRows own = find_own_rows(shard, indices, cut, 0);
    // A lookup in a whole table of falses finds the indices that are outside it, as the whole node would.
    Tensor *falses = emit_constant(b, DTYPE_BOOL, SHAPE(cut.period), SCRATCH_NEW(b, bool, cut.period));
    LookupParams whole = {0, cut.period}, part = {cut.axis, cut_entries(cut, shard.own).count};
    Tensor *is_own = MAP(b, OR, own.is_own, EMIT(b, &op_gather, &whole, falses, indices));
    for (int64_t axis = cut.axis + 1; axis < parts[GATHER_TABLE]->shape.rank; axis++)
        is_own = emit_unsqueeze(b, is_own, is_own->shape.rank);
    Tensor *values = EMIT(b, &op_gather, &part, parts[GATHER_TABLE], own.rows);
    return emit_owners_values(shard, is_own, values, node->outputs[0]->shape);
}

// The other shards' updates go to one more row, which is left off.
static Tensor *emit_own_updates(Shard shard, Tensor *const *parts, Cut cut) {
    int64_t rows = cut_entries(cut, shard.own).count;
    OwnRows own = find_own_rows(shard, parts[SCATTER_ADD_INDICES], cut, rows);
    Tensor *table = emit_scatter_add(shard.b, parts[SCATTER_ADD_UPDATES], own.rows, cut.axis, rows + 1);
    return emit_slice(shard.b, table, cut.axis, 0, rows, 1);
}

// ---- Cross-entropy with its classes cut. These follow the formulas of runtime/kernels/rows.h, on [rows, classes].

typedef struct Scores {
    Shard shard;
    Cut cut;
    const CrossEntropyParams *params;
    Tensor *x, *labels, *has_loss;
} Scores;

static Tensor *as_column(Builder *b, Tensor *x) { return emit_reshape(b, x, SHAPE(tensor_count(x), 1)); }

static Scores scores_of(Shard shard, const Node *node, Cut cut, Tensor *logits, Tensor *labels) {
    Builder *b = shard.b;
    Scores scores = {shard, cut, node->params, emit_flatten(b, logits, logits->shape.rank - 1), as_column(b, labels)};
    scores.has_loss = MAP(b, NOT, MAP(b, EQUAL, scores.labels, emit_integer(b, scores.params->ignore_index)));
    return scores;
}

static Tensor *or_zero(Builder *b, Tensor *condition, Tensor *x) {
    return MAP(b, WHERE, condition, x, emit_float(b, 0));
}

// One row that numbers this shard's classes. Floats hold them exactly, and keep a chain of operations fused.
static Tensor *class_numbers(const Scores *scores) {
    Stripes own = cut_entries(scores->cut, scores->shard.own);
    float *numbers = SCRATCH_NEW(scores->shard.b, float, own.count);
    for (int64_t i = 0; i < own.count; i++) numbers[i] = (float)(own.first + i);
    return emit_constant(scores->shard.b, DTYPE_F32, SHAPE(own.count), numbers);
}

// `own` has a column for each unit of this shard's, out of that many.
static Tensor *side_by_side(Shard shard, Tensor *own, int64_t columns, int64_t unit) {
    View whole = view_row_major(DTYPE_F32, SHAPE(tensor_dim(own, 0), columns));
    return emit_whole(shard, own, (Cut){.axis = 1, .shards = shard.count, .period = columns, .unit = unit}, &whole);
}

static Tensor *largest_of_rows(Shard shard, Tensor *x) {
    Tensor *of_each = side_by_side(shard, emit_reduce(shard.b, REDUCE_MAX, x, 1U << 1), shard.count, 1);
    return emit_reduce(shard.b, REDUCE_MAX, of_each, 1U << 1);
}

// The blocked sum: each shard sums its own blocks, and CumSum adds them in order and in float64.
static Tensor *sum_of_rows(const Scores *scores, Tensor *x) {
    Builder *b = scores->shard.b;
    const int64_t rows = tensor_dim(x, 0), classes = tensor_dim(x, 1), full = classes / SUM_BLOCK;
    Tensor *sums[2];
    int count = 0;
    if (full) {
        Tensor *blocks = emit_reshape(b, emit_slice(b, x, 1, 0, full * SUM_BLOCK, 1), SHAPE(rows, full, SUM_BLOCK));
        sums[count++] = emit_reshape(b, emit_reduce(b, REDUCE_SUM, blocks, 1U << 2), SHAPE(rows, full));
    }
    if (classes % SUM_BLOCK)
        sums[count++] =
            emit_reduce(b, REDUCE_SUM, emit_slice(b, x, 1, full * SUM_BLOCK, classes % SUM_BLOCK, 1), 1U << 1);
    int64_t all = divide_up(scores->cut.period, SUM_BLOCK);
    Tensor *of_blocks = side_by_side(scores->shard, emit_concat(b, sums, count, 1), all, scores->cut.unit / SUM_BLOCK);
    return emit_shifted(b, emit_slice(b, emit_cum_sum(b, of_blocks), 1, all - 1, 1, 1), 0);
}

static Tensor *logit_of_label(const Scores *scores) {
    Builder *b = scores->shard.b;
    const int64_t rows = tensor_dim(scores->x, 0), classes = tensor_dim(scores->x, 1);
    OwnRows own = find_own_rows(scores->shard, scores->labels, scores->cut, 0);
    int64_t *starts = SCRATCH_NEW(b, int64_t, rows);
    for (int64_t row = 0; row < rows; row++) starts[row] = row * classes;
    Tensor *places = MAP(b, ADD, own.rows, emit_constant(b, DTYPE_I64, SHAPE(rows, 1), starts));
    Tensor *values = emit_gather(b, emit_reshape(b, scores->x, SHAPE(rows * classes)), places, 0);
    return emit_owners_values(scores->shard, own.is_own, values, SHAPE(rows, 1));
}

static Tensor *emit_hits(const Scores *scores, Tensor *own, Tensor *largest) {
    Builder *b = scores->shard.b;
    if (!scores->params->finds_hits) return emit_float(b, 0);
    Tensor *numbers = class_numbers(scores);
    Tensor *is_before = MAP(b, LESS, numbers, emit_cast(b, scores->labels, DTYPE_F32));
    Tensor *before = largest_of_rows(scores->shard, MAP(b, WHERE, is_before, scores->x, emit_float(b, -INFINITY)));
    return emit_cast(b, MAP(b, AND, MAP(b, EQUAL, own, largest), MAP(b, LESS, before, largest)), DTYPE_F32);
}

static void emit_losses(const Scores *scores, Shape shape, Tensor **outputs) {
    Builder *b = scores->shard.b;
    Tensor *largest = largest_of_rows(scores->shard, scores->x), *own = logit_of_label(scores);
    Tensor *log_total = MAP(b, LOG, sum_of_rows(scores, MAP(b, EXP, MAP(b, SUB, scores->x, largest))));
    Tensor *loss = MAP(b, ADD, MAP(b, SUB, largest, own), log_total);
    if (scores->params->smoothing > 0) {
        Tensor *mean = MAP(b, DIV, sum_of_rows(scores, scores->x), emit_float(b, (double)scores->cut.period));
        loss = MAP(b, ADD, loss, MAP(b, MUL, emit_float(b, scores->params->smoothing), MAP(b, SUB, own, mean)));
    }
    Tensor *results[] = {loss, MAP(b, ADD, largest, log_total), emit_hits(scores, own, largest)};
    for (int i = 0; i < COUNT_OF(results); i++)
        outputs[i] = emit_reshape(b, or_zero(b, scores->has_loss, results[i]), shape);
}

static Tensor *emit_loss_gradient(const Scores *scores, Tensor *dloss, Tensor *log_sum_exp) {
    Builder *b = scores->shard.b;
    const float smoothing = scores->params->smoothing;
    dloss = as_column(b, dloss);
    Tensor *of_label = MAP(b, MUL, emit_float(b, 1 - smoothing), dloss), *numbers = class_numbers(scores);
    Tensor *labels = emit_cast(b, scores->labels, DTYPE_F32), *offset = as_column(b, log_sum_exp);
    Tensor *shares = MAP(b, EXP, MAP(b, SUB, scores->x, offset));
    Tensor *dx = MAP(b, MUL, MAP(b, SUB, shares, emit_float(b, smoothing / (float)scores->cut.period)), dloss);
    return or_zero(b, scores->has_loss, MAP(b, WHERE, MAP(b, EQUAL, numbers, labels), MAP(b, SUB, dx, of_label), dx));
}

bool emit_cut_sum(Shard shard, const Node *node, Tensor *const *parts, const Cut *cuts, Tensor **outputs,
                  double *waiting) {
    const Cut result = cuts[node->input_count];
    if (node->op == &op_matmul && cuts_a_sum(node, cuts)) {
        outputs[0] = emit_product(shard, node, parts, cuts[MATMUL_A], waiting);
    } else if (node->op == &op_gather && cuts_a_sum(node, cuts)) {
        outputs[0] = emit_lookup(shard, node, parts, cuts[GATHER_TABLE]);
    } else if (node->op == &op_scatter_add && cut_is_whole(cuts[SCATTER_ADD_UPDATES])) {
        outputs[0] = emit_own_updates(shard, parts, result);
    } else if (node->op == &op_cross_entropy) {
        Scores scores = scores_of(shard, node, cuts[CROSS_ENTROPY_LOGITS], parts[CROSS_ENTROPY_LOGITS],
                                  parts[CROSS_ENTROPY_LABELS]);
        emit_losses(&scores, node->outputs[0]->shape, outputs);
    } else if (node->op == &op_cross_entropy_gradient) {
        Tensor *logits = parts[CROSS_ENTROPY_GRADIENT_LOGITS];
        Scores scores = scores_of(shard, node, result, logits, parts[CROSS_ENTROPY_GRADIENT_LABELS]);
        Tensor *dx =
            emit_loss_gradient(&scores, parts[CROSS_ENTROPY_GRADIENT_DLOSS], parts[CROSS_ENTROPY_GRADIENT_LOG_SUM_EXP]);
        outputs[0] = emit_reshape(shard.b, dx, logits->shape);
    } else {
        return false;
    }
    return true;
}
