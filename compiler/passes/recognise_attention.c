// Finds softmax(q k' * scale + mask) v as exporters spell it. The nodes that it replaces stay until they are found
// dead, so whatever else reads them still can.
#include <math.h>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/primitives.h"
#include "compiler/passes/passes.h"

enum { MOST_MASKS = 4 };

// exp of this is zero in float32, with room to spare for any score.
static const float HIDES = -1e4F;

typedef struct Match {
    double scale;
    bool causal;
    struct {
        Tensor *tensor;
        double factor;  // of a mask that is added
        int kept_where; // of a condition: the value that keeps a score; -1 for a mask that is added
    } masks[MOST_MASKS];
    int mask_count;
} Match;

static const Node *made_by(Tensor *tensor, const Op *op) {
    const Node *node = without_identities(tensor)->producer;
    return node && node->op == op ? node : NULL;
}

// Moves constant factors into `scale`.
static Tensor *unscaled(Builder *b, Tensor *x, double *scale) {
    for (double factor;;) {
        x = without_identities(x);
        bool divides = map_behind(x, MAP_DIV);
        if (!divides && !map_behind(x, MAP_MUL)) return x;
        Tensor *const *operands = x->producer->inputs;
        int number = builder_is_number(b, operands[1], &factor)               ? 1
                     : !divides && builder_is_number(b, operands[0], &factor) ? 0
                                                                              : -1;
        if (number < 0 || !(factor > 0) || !shape_equal(operands[!number]->shape, x->shape)) return x;
        *scale *= divides ? 1 / factor : factor;
        x = operands[!number];
    }
}

// Whether a known mask, for every head, leaves each query exactly the keys up to its own. The value is dropped again,
// since every layer of a model may spell out its own copy.
static bool is_causal(Builder *b, Tensor *mask, int kept_where, double factor, Shape scores) {
    int64_t queries = scores.dims[scores.rank - 2], keys = scores.dims[scores.rank - 1];
    if (!mask->known || mask->shape.rank < 2 || tensor_dim(mask, -2) != queries || tensor_dim(mask, -1) != keys)
        return false;
    Pages value = {0};
    builder_check(b, evaluate_into_pages(mask, &value));
    bool causal = true;
    for (int64_t row = 0, at = 0; at < tensor_count(mask) && causal; row++) {
        for (int64_t key = 0; key < keys; key++, at++) {
            bool seen = key <= row % queries;
            if (kept_where >= 0)
                causal &= (((const uint8_t *)value.data)[at] == kept_where) == seen;
            else
                causal &=
                    seen ? ((const float *)value.data)[at] == 0 : ((const float *)value.data)[at] * factor <= HIDES;
        }
    }
    pages_release(&value);
    return causal;
}

// `fill` is what a condition puts in a hidden score's place. A finite one keeps a wholly hidden row's weights even,
// which no added mask does, so it is accepted only where no row is wholly hidden.
static bool take_mask(Builder *b, Match *match, Tensor *mask, int kept_where, double fill, Shape scores) {
    if (is_causal(b, mask, kept_where, match->scale, scores)) return match->causal = true;
    if (match->mask_count == MOST_MASKS || (kept_where >= 0 && fill != -INFINITY)) return false;
    match->masks[match->mask_count].tensor = mask;
    match->masks[match->mask_count].factor = match->scale;
    match->masks[match->mask_count++].kept_where = kept_where;
    return true;
}

// The product behind the scores, or NULL.
static const Node *match_scores(Builder *b, Tensor *scores, Match *match, int depth) {
    scores = unscaled(b, scores, &match->scale);
    if (made_by(scores, &op_matmul)) return scores->producer;
    bool adds = map_behind(scores, MAP_ADD);
    if (depth > MOST_MASKS || (!adds && !map_behind(scores, MAP_WHERE))) return NULL;
    Tensor *const *operands = scores->producer->inputs + !adds;
    for (int side = 0; side < 2; side++) {
        Match inner = *match;
        double fill = 0;
        if (!shape_equal(operands[side]->shape, scores->shape)) continue;
        if (!adds && !(builder_is_number(b, operands[!side], &fill) && fill * match->scale <= HIDES)) continue;
        const Node *product = match_scores(b, operands[side], &inner, depth + 1);
        double scale = inner.scale;
        inner.scale = match->scale;
        if (!product ||
            !take_mask(b, &inner, adds ? operands[!side] : operands[-1], adds ? -1 : !side, fill, scores->shape))
            continue;
        inner.scale = scale;
        *match = inner;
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

static Tensor *combined_mask(Builder *b, const Match *match) {
    Tensor *sum = NULL;
    for (int i = 0; i < match->mask_count; i++) {
        Tensor *mask = match->masks[i].tensor, *values[] = {emit_float(b, -INFINITY), emit_float(b, 0)};
        int kept = match->masks[i].kept_where;
        mask =
            kept < 0 ? emit_scaled(b, mask, match->masks[i].factor) : MAP(b, WHERE, mask, values[kept], values[!kept]);
        sum = sum ? MAP(b, ADD, sum, mask) : mask;
    }
    return sum;
}

// Dropout is imported as p * (keep * scale), with `keep` cast from bools.
static Tensor *without_dropout(Builder *b, Tensor *p, Tensor **keep, double *scale) {
    const Node *product = map_behind(without_identities(p), MAP_MUL);
    const Node *cast = product ? map_behind(unscaled(b, product->inputs[1], scale), MAP_COPY) : NULL;
    if (!cast || cast->inputs[0]->dtype != DTYPE_BOOL || !shape_equal(product->inputs[0]->shape, p->shape)) return p;
    *keep = cast->inputs[0];
    return product->inputs[0];
}

static void rewrite(Builder *b, Node *node) {
    if (node->op != &op_matmul || node->outputs[0]->known || node->outputs[0]->shape.rank == 2) return;
    AttentionInputs inputs = {.v = node->inputs[1]};
    double keep_scale = 1;
    const Node *softmax =
        made_by(without_nan_guard(b, without_dropout(b, node->inputs[0], &inputs.keep, &keep_scale)), &op_softmax);
    if (!softmax || ((const SoftmaxParams *)softmax->params)->logarithm) return;
    Match match = {.scale = 1};
    const Node *product = match_scores(b, softmax->inputs[0], &match, 0);
    if (!product) return;
    inputs.q = unscaled(b, product->inputs[0], &match.scale);
    inputs.k = emit_flip(b, unscaled(b, product->inputs[1], &match.scale));
    inputs.mask = combined_mask(b, &match);
    AttentionParams params = {(float)match.scale, match.causal, .keep_scale = inputs.keep ? (float)keep_scale : 0};
    tensor_replace(node->outputs[0], emit_attention(b, inputs, params));
}

void recognise_attention(Builder *b, void *unused) {
    (void)unused;
    rewrite_everywhere(b, rewrite);
}
