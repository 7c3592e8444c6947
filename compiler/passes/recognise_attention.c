// Finds softmax(q k' * scale + mask) v as exporters spell it. The nodes that it replaces stay until they are found
// dead, so whatever else reads them still can.
#include <math.h>

#include "compiler/evaluate.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

enum { MOST_MASKS = 4 };

// exp of this is zero in float32, with room to spare for any score.
static const float HIDES = -1e4F;

// Numbers that are added to the scores, or a condition that shows each score or puts `fill` in its place.
typedef struct Mask {
    enum { ADDED, SHOWS_WHERE_TRUE, SHOWS_WHERE_FALSE } kind;
    Tensor *tensor;
    double factor; // what multiplies the scores after this mask
    double fill;
} Mask;

typedef struct Match {
    double scale;
    bool causal;
    Mask masks[MOST_MASKS];
    int mask_count;
} Match;

static const Node *made_by(Tensor *tensor, const Op *op) {
    const Node *node = without_identities(tensor)->producer;
    return node && node->op == op ? node : NULL;
}

// The other operand, where x is a product with a known number or a quotient by one. Otherwise NULL.
static Tensor *without_number(Builder *b, const Tensor *x, double *number) {
    const Node *product = map_behind(x, MAP_MUL);
    if (!product && !map_behind(x, MAP_DIV)) return NULL;
    if (builder_is_number(b, x->producer->inputs[1], number)) return x->producer->inputs[0];
    return product && builder_is_number(b, product->inputs[0], number) ? product->inputs[1] : NULL;
}

// Moves constant factors into `scale`.
static Tensor *unscaled(Builder *b, Tensor *x, double *scale) {
    while (true) {
        double number;
        x = without_identities(x);
        Tensor *rest = without_number(b, x, &number);
        if (!rest || !(number > 0) || !shape_equal(rest->shape, x->shape)) return x;
        *scale *= map_behind(x, MAP_DIV) ? 1 / number : number;
        x = rest;
    }
}

// Whether that entry of a known mask leaves its score as it is or, for `seen` false, hides it.
static bool entry_agrees(const Mask *mask, const void *values, int64_t at, bool seen) {
    if (mask->kind == SHOWS_WHERE_TRUE) return ((const uint8_t *)values)[at] == seen;
    if (mask->kind == SHOWS_WHERE_FALSE) return ((const uint8_t *)values)[at] == !seen;
    float addend = ((const float *)values)[at];
    return seen ? addend == 0 : addend * mask->factor <= HIDES;
}

// Whether a known mask, for every head, leaves each query exactly the keys up to its own. The value is dropped again,
// since every layer of a model may spell out its own copy.
static bool is_causal(Builder *b, const Mask *mask, Shape scores) {
    Tensor *x = mask->tensor;
    int64_t queries = scores.dims[scores.rank - 2], keys = scores.dims[scores.rank - 1];
    if (!x->known || x->shape.rank < 2 || tensor_dim(x, -2) != queries || tensor_dim(x, -1) != keys) return false;
    Pages value = {0};
    builder_check(b, evaluate_into_pages(x, &value));
    bool causal = true;
    for (int64_t row = 0, count = tensor_count(x); row * keys < count; row++) {
        int64_t query = row % queries;
        for (int64_t key = 0; key < keys; key++)
            causal &= entry_agrees(mask, value.data, row * keys + key, key <= query);
        if (!causal) break;
    }
    pages_release(&value);
    return causal;
}

// A finite fill keeps a wholly hidden row's weights even, which no added mask does, so it is accepted only where no
// row is wholly hidden.
static bool take_mask(Builder *b, Match *match, const Mask *mask, Shape scores) {
    if (is_causal(b, mask, scores)) {
        match->causal = true;
        return true;
    }
    if (match->mask_count == MOST_MASKS || (mask->kind != ADDED && mask->fill != -INFINITY)) return false;
    match->masks[match->mask_count++] = *mask;
    return true;
}

// Reads `masked` as a sum or a Where that has the scores on that side, 0 or 1. Returns them, or NULL.
static Tensor *without_mask(Builder *b, const Tensor *masked, int side, Mask *mask) {
    const Node *sum = map_behind(masked, MAP_ADD), *where = map_behind(masked, MAP_WHERE);
    if (!sum && !where) return NULL;
    Tensor *const *sides = sum ? sum->inputs : where->inputs + 1;
    if (!shape_equal(sides[side]->shape, masked->shape)) return NULL;
    Tensor *scores = sides[side], *other = sides[1 - side];
    if (sum) {
        mask->kind = ADDED;
        mask->tensor = other;
        return scores;
    }
    mask->kind = side == 0 ? SHOWS_WHERE_TRUE : SHOWS_WHERE_FALSE;
    mask->tensor = where->inputs[0];
    bool hides = builder_is_number(b, other, &mask->fill) && mask->fill * mask->factor <= HIDES;
    return hides ? scores : NULL;
}

// The product behind the scores, or NULL.
static const Node *match_scores(Builder *b, Tensor *scores, Match *match, int depth) {
    scores = unscaled(b, scores, &match->scale);
    if (made_by(scores, &op_matmul)) return scores->producer;
    if (depth > MOST_MASKS) return NULL;
    for (int side = 0; side < 2; side++) {
        Match attempt = *match;
        Mask mask = {.factor = match->scale};
        Tensor *unmasked = without_mask(b, scores, side, &mask);
        const Node *product = unmasked ? match_scores(b, unmasked, &attempt, depth + 1) : NULL;
        if (!product || !take_mask(b, &attempt, &mask, scores->shape)) continue;
        *match = attempt;
        return product;
    }
    return NULL;
}

// PyTorch writes Where(IsNaN(p), 0, p), so that a wholly masked row gives zeros. The kernel does that anyway.
static Tensor *without_nan_guard(Builder *b, Tensor *p) {
    const Node *where = map_behind(without_identities(p), MAP_WHERE);
    const Node *test = where ? map_behind(where->inputs[0], MAP_IS_NAN) : NULL;
    double zero;
    bool guards =
        test && test->inputs[0] == where->inputs[2] && builder_is_number(b, where->inputs[1], &zero) && zero == 0;
    return guards ? where->inputs[2] : p;
}

static Tensor *as_addend(Builder *b, const Mask *mask) {
    Tensor *hidden = emit_float(b, -INFINITY), *shown = emit_float(b, 0);
    switch (mask->kind) {
    case SHOWS_WHERE_TRUE: return MAP(b, WHERE, mask->tensor, shown, hidden);
    case SHOWS_WHERE_FALSE: return MAP(b, WHERE, mask->tensor, hidden, shown);
    default: return emit_scaled(b, mask->tensor, mask->factor);
    }
}

static Tensor *combined_mask(Builder *b, const Match *match) {
    Tensor *sum = NULL;
    for (int i = 0; i < match->mask_count; i++) {
        Tensor *addend = as_addend(b, &match->masks[i]);
        sum = sum ? MAP(b, ADD, sum, addend) : addend;
    }
    return sum;
}

// Dropout is imported as p * (mask * scale), with `mask` cast from bools.
static Tensor *without_dropout(Builder *b, Tensor *p, Tensor **mask, double *scale) {
    const Node *product = map_behind(without_identities(p), MAP_MUL);
    const Node *cast = product ? map_behind(unscaled(b, product->inputs[1], scale), MAP_COPY) : NULL;
    if (!cast || cast->inputs[0]->dtype != DTYPE_BOOL || !shape_equal(product->inputs[0]->shape, p->shape)) return p;
    *mask = cast->inputs[0];
    return product->inputs[0];
}

static void rewrite(Builder *b, Node *node) {
    if (node->op != &op_matmul || node->outputs[0]->known || node->outputs[0]->shape.rank == 2) return;
    AttentionInputs inputs = {.v = node->inputs[1]};
    double dropout_scale = 1;
    const Node *softmax = made_by(
        without_nan_guard(b, without_dropout(b, node->inputs[0], &inputs.dropout_mask, &dropout_scale)), &op_softmax);
    if (!softmax || ((const SoftmaxParams *)softmax->params)->logarithm) return;
    Match match = {.scale = 1};
    const Node *product = match_scores(b, softmax->inputs[0], &match, 0);
    if (!product) return;
    inputs.q = unscaled(b, product->inputs[0], &match.scale);
    inputs.k = emit_flip(b, unscaled(b, product->inputs[1], &match.scale));
    inputs.mask = combined_mask(b, &match);
    AttentionParams params = {(float)match.scale, match.causal,
                              .dropout_scale = inputs.dropout_mask ? (float)dropout_scale : 0};
    tensor_replace(node->outputs[0], emit_attention(b, inputs, params));
}

void recognise_attention(Builder *b, void *unused) {
    (void)unused;
    rewrite_everywhere(b, rewrite);
}
