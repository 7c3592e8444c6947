// ONNX's Attention and RotaryEmbedding.
#include <inttypes.h>
#include <math.h>

#include "compiler/ops/emit.h"
#include "compiler/ops/families.h"

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, KEY_COUNTS }; // Attention's inputs
enum { SCORE_OUTPUT = 3 };
enum { SCORES_PLAIN, SCORES_CAPPED, SCORES_MASKED, SCORES_NORMALIZED, SCORES_STAGE_COUNT };

// [batch, heads, tokens, size], from that or from [batch, tokens, heads * size].
static Tensor *split_heads(Builder *b, const OnnxNode *node, Tensor *x, const char *count_attribute) {
    REQUIRE(b, x->dtype == DTYPE_F32 && (x->shape.rank == 3 || x->shape.rank == 4),
            "it needs floats in 3 or 4 dimensions, not %s%s", dtype_name(x->declared), shape_text(x->shape).chars);
    onnx_ignore(node, count_attribute); // where the shape already tells
    if (x->shape.rank == 4) return x;
    int64_t heads = onnx_required_int(node, count_attribute), width = tensor_dim(x, 2);
    REQUIRE(b, heads > 0 && width % heads == 0, "%s is %" PRId64 ", which does not divide the last axis of %s",
            count_attribute, heads, shape_text(x->shape).chars);
    return emit_swap_axes(b, emit_reshape(b, x, SHAPE(tensor_dim(x, 0), tensor_dim(x, 1), heads, width / heads)), 1, 2);
}

// Undoes split_heads(original).
static Tensor *join_heads(Builder *b, Tensor *y, const Tensor *original) {
    if (original->shape.rank == 4) return y;
    Shape joined = SHAPE(tensor_dim(y, 0), tensor_dim(y, 2), tensor_dim(y, 1) * tensor_dim(y, 3));
    return emit_reshape(b, emit_swap_axes(b, y, 1, 2), joined);
}

static Tensor *after_past(Builder *b, Tensor *past, Tensor *x) {
    if (!past) return x;
    REQUIRE(b, past->shape.rank == 4, "its past keys and values need 4 dimensions, not %s",
            shape_text(past->shape).chars);
    return emit_concat(b, TENSORS(past, x), 2);
}

static void check_heads(Builder *b, const Tensor *q, const Tensor *k, const Tensor *v) {
    REQUIRE(b,
            shape_equal(shape_remove(k->shape, 3), shape_remove(v->shape, 3)) && tensor_dim(q, 0) == tensor_dim(k, 0) &&
                tensor_dim(q, 3) == tensor_dim(k, 3),
            "as [batch, heads, tokens, size], queries %s, keys %s and values %s do not go together",
            shape_text(q->shape).chars, shape_text(k->shape).chars, shape_text(v->shape).chars);
    REQUIRE(b, tensor_dim(k, 1) && tensor_dim(q, 1) % tensor_dim(k, 1) == 0,
            "%" PRId64 " heads of queries cannot share %" PRId64 " of keys", tensor_dim(q, 1), tensor_dim(k, 1));
}

// The additive mask, which may be NULL, with minus infinity wherever `seen` is false.
static Tensor *hide_unless(Builder *b, Tensor *mask, Tensor *seen) {
    return MAP(b, WHERE, seen, mask ? mask : emit_float(b, 0), emit_float(b, -INFINITY));
}

// The node's own mask as an addend of the scores, or NULL. A short one hides the keys that it does not reach.
static Tensor *given_mask(Builder *b, const OnnxNode *node, Shape scores) {
    Tensor *mask = onnx_optional(node, MASK);
    if (!mask) return NULL;
    mask = mask->dtype == DTYPE_BOOL ? hide_unless(b, NULL, mask) : emit_cast(b, mask, DTYPE_F32);
    Shape rest = mask->shape, both;
    int64_t last = rest.rank - 1, keys = scores.dims[3];
    if (last >= 0 && rest.dims[last] != 1 && rest.dims[last] < keys) {
        rest.dims[last] = keys - rest.dims[last];
        mask = emit_concat(b, TENSORS(mask, emit_filled(b, DTYPE_F32, rest, -INFINITY)), last);
    }
    REQUIRE(b, shape_broadcast(mask->shape, scores, &both) && shape_equal(both, scores),
            "its mask %s does not broadcast to the scores %s", shape_text(mask->shape).chars, shape_text(scores).chars);
    return mask;
}

static Tensor *hide_padding(Builder *b, Tensor *mask, Tensor *key_counts, Shape scores) {
    if (!key_counts) return mask;
    REQUIRE(b, key_counts->dtype == DTYPE_I64 && shape_equal(key_counts->shape, SHAPE(scores.dims[0])),
            "nonpad_kv_seqlen is %s%s, not one integer for each of %" PRId64 " samples",
            dtype_name(key_counts->declared), shape_text(key_counts->shape).chars, scores.dims[0]);
    Tensor *counts = emit_reshape(b, key_counts, SHAPE(scores.dims[0], 1, 1, 1));
    return hide_unless(b, mask, MAP(b, LESS, emit_iota(b, scores.dims[3], 0, 1), counts));
}

// Where each query lies among the keys: after the past, or else at the end of its sample's keys that are not padding.
static Tensor *query_positions(Builder *b, const OnnxNode *node, Shape scores) {
    Tensor *past = onnx_optional(node, PAST_KEYS), *key_counts = onnx_optional(node, KEY_COUNTS);
    Tensor *first = emit_integer(b, past ? tensor_dim(past, 2) : 0);
    if (key_counts && !past)
        first = emit_shifted(b, emit_reshape(b, key_counts, SHAPE(scores.dims[0], 1, 1, 1)), (double)-scores.dims[2]);
    return MAP(b, ADD, emit_iota(b, scores.dims[2], 0, 2), first);
}

enum { UNBOUNDED = -1 };

static int64_t window_size(Builder *b, const OnnxNode *node, const char *name) {
    int64_t size = onnx_int(node, name, UNBOUNDED);
    REQUIRE(b, size >= UNBOUNDED, "%s is %" PRId64 ", not -1 or more", name, size);
    return size;
}

// Hides the keys that lie more than `left` before a query, or more than `right` after it.
static Tensor *hide_distant(Builder *b, const OnnxNode *node, Tensor *mask, int64_t left, int64_t right, Shape scores) {
    if (left == UNBOUNDED && right == UNBOUNDED) return mask;
    Tensor *ahead = MAP(b, SUB, emit_iota(b, scores.dims[3], 1, 2), query_positions(b, node, scores));
    if (left != UNBOUNDED) mask = hide_unless(b, mask, MAP(b, LESS_EQUAL, emit_integer(b, -left), ahead));
    if (right != UNBOUNDED) mask = hide_unless(b, mask, MAP(b, LESS_EQUAL, ahead, emit_integer(b, right)));
    return mask;
}

// [batch, groups, heads in a group, rows, columns], so that a group's keys and values broadcast to its queries.
static Tensor *by_group(Builder *b, Tensor *x, int64_t groups) {
    if (!x) return NULL;
    Shape shape = x->shape;
    while (shape.rank < 4) shape = shape_insert(shape, 0, 1);
    if (shape.dims[1] == 1) groups = 1;
    shape.dims[1] /= groups;
    return emit_reshape(b, x, shape_insert(shape, 1, groups));
}

static Tensor *soft_capped(Builder *b, Tensor *scores, float cap) {
    return emit_scaled(b, MAP(b, TANH, emit_scaled(b, scores, 1.0 / cap)), cap);
}

// A row with every key hidden gives zeros, as it does in the fused primitive.
static Tensor *softmax_of_seen(Builder *b, Tensor *scores) {
    int64_t last = scores->shape.rank - 1;
    Tensor *zero = emit_float(b, 0);
    Tensor *blind = MAP(b, EQUAL, emit_reduce(b, REDUCE_MAX, scores, 1U << last), emit_float(b, -INFINITY));
    return MAP(b, WHERE, blind, zero, emit_softmax(b, MAP(b, WHERE, blind, zero, scores), last, false));
}

// For a node that caps its scores or returns them. `grouped` has the queries, keys, values and mask.
static Tensor *attend_in_steps(Builder *b, OnnxNode *node, Tensor *const grouped[], float scale, Shape scores) {
    Tensor *stages[SCORES_STAGE_COUNT], *mask = grouped[MASK];
    float cap = onnx_float(node, "softcap", 0);
    int64_t returned = onnx_int(node, "qk_matmul_output_mode", SCORES_PLAIN);
    REQUIRE(b, returned >= 0 && returned < SCORES_STAGE_COUNT, "qk_matmul_output_mode is %" PRId64 ", not 0 to 3",
            returned);
    Tensor *queries = emit_scaled(b, grouped[QUERIES], scale);
    stages[SCORES_PLAIN] = emit_matmul(b, queries, emit_flip(b, grouped[KEYS]));
    stages[SCORES_CAPPED] = cap > 0 ? soft_capped(b, stages[SCORES_PLAIN], cap) : stages[SCORES_PLAIN];
    stages[SCORES_MASKED] = mask ? MAP(b, ADD, stages[SCORES_CAPPED], mask) : stages[SCORES_CAPPED];
    stages[SCORES_NORMALIZED] = softmax_of_seen(b, stages[SCORES_MASKED]);
    node->outputs[SCORE_OUTPUT] = emit_reshape(b, stages[returned], scores);
    return emit_matmul(b, stages[SCORES_NORMALIZED], grouped[VALUES]);
}

// q, k and v are split into heads, and the last two begin with the past.
static Tensor *attend(Builder *b, OnnxNode *node, Tensor *q, Tensor *k, Tensor *v) {
    Shape scores = SHAPE(tensor_dim(q, 0), tensor_dim(q, 1), tensor_dim(q, 2), tensor_dim(k, 2)), result = scores;
    result.dims[3] = tensor_dim(v, 3);
    Tensor *past = onnx_optional(node, PAST_KEYS), *key_counts = onnx_optional(node, KEY_COUNTS);
    bool queries_come_first = past ? !tensor_dim(past, 2) : !key_counts; // the kernel knows no other causal mask
    bool fused = !onnx_wants(node, SCORE_OUTPUT) && !(onnx_float(node, "softcap", 0) > 0);
    bool causal = onnx_int(node, "is_causal", 0), kernel_hides_future = causal && fused && queries_come_first;
    int64_t left = window_size(b, node, "left_window_size"), right = window_size(b, node, "right_window_size");
    if (causal) right = kernel_hides_future ? UNBOUNDED : 0;
    Tensor *mask = hide_padding(b, given_mask(b, node, scores), key_counts, scores);
    mask = hide_distant(b, node, mask, left, right, scores);

    Tensor *grouped[] = {q, k, v, mask};
    for (int i = 0; i < COUNT_OF(grouped); i++) grouped[i] = by_group(b, grouped[i], tensor_dim(k, 1));
    float scale = onnx_float(node, "scale", (float)(1 / sqrt((double)tensor_dim(q, 3))));
    Tensor *y =
        fused ? emit_attention(b, (AttentionInputs){grouped[QUERIES], grouped[KEYS], grouped[VALUES], grouped[MASK]},
                               (AttentionParams){scale, kernel_hides_future})
              : attend_in_steps(b, node, grouped, scale, scores);
    return emit_reshape(b, y, result);
}

static void import_attention(Builder *b, OnnxNode *node) {
    Tensor *past_keys = onnx_optional(node, PAST_KEYS), *past_values = onnx_optional(node, PAST_VALUES);
    REQUIRE(b, !past_keys == !past_values, "it needs both past_key and past_value, or neither");
    Tensor *q = split_heads(b, node, onnx_input(node, QUERIES), "q_num_heads");
    Tensor *k = after_past(b, past_keys, split_heads(b, node, onnx_input(node, KEYS), "kv_num_heads"));
    Tensor *v = after_past(b, past_values, split_heads(b, node, onnx_input(node, VALUES), "kv_num_heads"));
    check_heads(b, q, k, v);
    onnx_ignore(node, "softmax_precision");     // every float is computed as float32
    onnx_ignore(node, "qk_matmul_output_mode"); // where the scores are not asked for
    node->outputs[0] = join_heads(b, attend(b, node, q, k, v), onnx_input(node, QUERIES));
    node->outputs[KEYS] = k;
    node->outputs[VALUES] = v;
    onnx_declare(node, VALUES, onnx_input(node, VALUES)->declared);
}

// The cosines or sines of x's tokens, as [batch, 1, tokens, pairs].
static Tensor *angles_for(Builder *b, const OnnxNode *node, Tensor *cache, const Tensor *x, int64_t pairs) {
    Tensor *positions = onnx_optional(node, 3);
    int rank = positions ? 2 : 3;
    REQUIRE(b, cache->shape.rank == rank && tensor_dim(cache, -1) == pairs,
            "its cosines and sines need %d dimensions, the last of %" PRId64 ", not %s", rank, pairs,
            shape_text(cache->shape).chars);
    if (positions) cache = emit_gather(b, cache, positions, 0);
    return emit_unsqueeze(b, emit_expand(b, cache, SHAPE(tensor_dim(x, 0), tensor_dim(x, 2), pairs)), 1);
}

// Turns the first 2 * pairs entries of each head. A pair's two entries are neighbours, or one from each half.
static Tensor *rotated(Builder *b, const OnnxNode *node, Tensor *x, int64_t pairs) {
    bool interleaved = onnx_int(node, "interleaved", 0);
    int64_t step = interleaved ? 2 : 1;
    Tensor *cosine = angles_for(b, node, onnx_input(node, 1), x, pairs);
    Tensor *sine = angles_for(b, node, onnx_input(node, 2), x, pairs);
    Tensor *real = emit_slice(b, x, 3, 0, pairs, step);
    Tensor *imaginary = emit_slice(b, x, 3, interleaved ? 1 : pairs, pairs, step);
    Tensor *parts[] = {MAP(b, SUB, MAP(b, MUL, real, cosine), MAP(b, MUL, imaginary, sine)),
                       MAP(b, ADD, MAP(b, MUL, real, sine), MAP(b, MUL, imaginary, cosine))};
    if (!interleaved) return emit_concat(b, parts, 2, 3);
    return emit_reshape(b, emit_stack(b, parts, 2, 4), shape_insert(shape_remove(x->shape, 3), 3, 2 * pairs));
}

static void import_rotary_embedding(Builder *b, OnnxNode *node) {
    Tensor *x = split_heads(b, node, onnx_input(node, 0), "num_heads");
    int64_t size = tensor_dim(x, 3), turned = onnx_int(node, "rotary_embedding_dim", 0);
    if (!turned) turned = size;
    REQUIRE(b, turned > 0 && turned <= size && turned % 2 == 0,
            "it cannot turn %" PRId64 " entries of a head of %" PRId64 " in pairs", turned, size);
    Tensor *y = rotated(b, node, x, turned / 2);
    if (turned < size) y = emit_concat(b, TENSORS(y, emit_slice(b, x, 3, turned, size - turned, 1)), 3);
    node->outputs[0] = join_heads(b, y, onnx_input(node, 0));
}

const OnnxOp transformer_operators[] = {
    {"Attention", import_attention},
    {"RotaryEmbedding", import_rotary_embedding},
    {0},
};
