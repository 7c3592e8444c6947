// Attention and RotaryEmbedding.
#include "tests/support/operator_rows.h"

// With z for the queries and keys, attention takes the mean of the values that it sees.
#define EVEN(more, nodes) "float[1,1,2,1] z = {0, 0}, float[1,1,2,1] v = {2, 6}" more, nodes
// Turns the first pair by a right angle, and the second not at all.
#define TURN(attributes)                                                                                               \
    "float[1,1,1,5] x = {1, 2, 3, 4, 5}, float[2,2] c = {1, 1, 0, 1}, float[2,2] s = {0, 0, 1, 0}, int64[1,1] "        \
    "at = {1}",                                                                                                        \
        "y = RotaryEmbedding" attributes "(x, c, s, at)"

TestSuite(transformer, .timeout = 60);

Test(transformer, values) {
    static const OperatorRow rows[] = {
        {EVEN("", "y = Attention(z, z, v)"), "[1,1,2,1]", "4 4"},
        {EVEN("", "y = Attention<is_causal = 1>(z, z, v)"), "[1,1,2,1]", "2 4"},
        {EVEN("", "y = Attention<is_causal = 1, softcap = 1.0>(z, z, v)"), "[1,1,2,1]", "2 4"},
        {EVEN(", bool[2,2] m = {0, 1, 0, 0}", "y = Attention(z, z, v, m)"), "[1,1,2,1]", "6 0"},
        {EVEN(", bool[2,2] m = {0, 1, 0, 0}", "a, , , y = Attention<qk_matmul_output_mode = 3>(z, z, v, m)"),
         "[1,1,2,2]", "0 1 0 0"},
        {EVEN(", float[2] m = {0, 1.0986123}", "y = Attention(z, z, v, m)"), "[1,1,2,1]", "5 5"},
        {EVEN(", int64[1] n = {1}", "y = Attention(z, z, v, , , , n)"), "[1,1,2,1]", "2 2"},
        {EVEN(", float[1,1,2,1] p = {0, 1}", "y = Attention<is_causal = 1>(z, z, v, , z, p)"), "[1,1,2,1]", "1 2.25"},
        {EVEN(", float[1,1,2,1] p = {0, 1}, bool[2] short = {1, 1}", "y = Attention(z, z, v, short, z, p)"),
         "[1,1,2,1]", "0.5 0.5"},
        {EVEN(", float[1,1,2,1] p = {0, 1}", "a, k, y = Attention(z, z, v, , z, p)"), "[1,1,4,1]", "0 1 2 6"},
        {EVEN("", "a, , , y = Attention<scale = 0.5>(v, v, v)"), "[1,1,2,2]", "2 6 6 18"},
        // The cap comes before the mask, and the modes count the steps in that order.
        {EVEN(", float[2] m = {0, 1.0986123}", "y = Attention<softcap = 0.1>(z, z, v, m)"), "[1,1,2,1]", "5 5"},
        {EVEN(", float[2] m = {0, 7}", "a, , , y = Attention<softcap = 0.5, qk_matmul_output_mode = 1>(v, v, v, m)"),
         "[1,1,2,2]", "0.5 0.5 0.5 0.5"},
        {EVEN(", float[2] m = {0, 7}", "a, , , y = Attention<softcap = 0.5, qk_matmul_output_mode = 2>(v, v, v, m)"),
         "[1,1,2,2]", "0.5 7.5 0.5 7.5"},
        {EVEN("", "y = Attention<left_window_size = 0>(z, z, v)"), "[1,1,2,1]", "4 6"},
        {EVEN("", "y = Attention<right_window_size = 0>(z, z, v)"), "[1,1,2,1]", "2 4"},
        {EVEN("", "y = Attention<is_causal = 1, left_window_size = 0, right_window_size = 1>(z, z, v)"), "[1,1,2,1]",
         "2 6"},
        {EVEN(", float[1,1,2,1] p = {0, 1}", "y = Attention<is_causal = 1, left_window_size = 1>(z, z, v, , z, p)"),
         "[1,1,2,1]", "1.5 4"},
        // The queries are the last of the keys that are not padding.
        {EVEN(", int64[1] n = {1}", "y = Attention<is_causal = 1>(z, z, v, , , , n)"), "[1,1,2,1]", "0 2"},
        {EVEN(", int64[1] n = {2}, float[1,1,1,1] q = {0}", "y = Attention<is_causal = 1>(q, z, v, , , , n)"),
         "[1,1,1,1]", "4"},
        // With one key, each head gives its group's value.
        {"float[1,1,4] q, float[1,1,2] k, float[1,1,2] v = {2, 6}",
         "y = Attention<q_num_heads = 4, kv_num_heads = 2>(q, k, v)", "[1,1,4]", "2 2 6 6"},
        {TURN("<rotary_embedding_dim = 4>"), "[1,1,1,5]", "-3 2 1 4 5"},
        {"float[1,1,4] x = {1, 2, 3, 4}, float[1,1,2] c = {0, 1}, float[1,1,2] s = {1, 0}",
         "y = RotaryEmbedding<num_heads = 1, interleaved = 1>(x, c, s)", "[1,1,4]", "-2 1 3 4"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(transformer, gradients) {
    static const OperatorRow rows[] = {
        {"float[2,4,3,2] q, float[2,2,3,2] k, float[2,2,3,3] v", "y = Attention<is_causal = 1>(q, k, v)"},
        {"float[1,2,4,2] q, float[1,1,4,2] k, float[1,1,4,3] v",
         "y = Attention<is_causal = 1, left_window_size = 1>(q, k, v)"},
        {"float[2,3,4] q, float[2,2,2] k, float[2,2,3] v, float[2,3,2] m",
         "y = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v, m)"},
        {"float[1,2,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v, float[1,1,1,2] pk, float[1,1,1,2] pv",
         "y = Attention<is_causal = 1>(q, k, v, , pk, pv)"},
        {"float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v, bool[2,2] m = {1, 1, 0, 0}",
         "y = Attention<softcap = 0.5>(q, k, v, m)"},
        {TURN("<rotary_embedding_dim = 4>")},
        {"float[2,2,8] x, float[1,2,2] c, float[1,2,2] s",
         "y = RotaryEmbedding<num_heads = 2, interleaved = 1>(x, c, s)"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}

Test(transformer, refusals) {
    static const OperatorRow rows[] = {
        {"float[2,2] x", "y = Attention(x, x, x)", .refusal = "3 or 4 dimensions"},
        {"float[1,2,4] x", "y = Attention(x, x, x)", .refusal = "\"q_num_heads\" is missing"},
        {"float[1,2,4] x", "y = Attention<q_num_heads = 3>(x, x, x)", .refusal = "q_num_heads is 3"},
        {"float[1,3,1,1] q, float[1,2,1,1] k", "y = Attention(q, k, k)",
         .refusal = "3 heads of queries cannot share 2"},
        {EVEN(", float[1,1,3,1] k", "y = Attention(z, k, v)"), .refusal = "do not go together"},
        {EVEN(", float[3,2] m", "y = Attention(z, z, v, m)"), .refusal = "its mask [3,2] does not broadcast"},
        {EVEN("", "y = Attention(z, z, v, , z)"), .refusal = "both past_key and past_value"},
        {EVEN(", float[2] p", "y = Attention(z, z, v, , p, p)"), .refusal = "need 4 dimensions, not [2]"},
        {EVEN("", "y = Attention(z, z, v, , , , z)"), .refusal = "nonpad_kv_seqlen is float32"},
        {EVEN("", "y, , , s = Attention<qk_matmul_output_mode = 4>(z, z, v)"), .refusal = "qk_matmul_output_mode is 4"},
        {EVEN("", "y = Attention<left_window_size = -2>(z, z, v)"), .refusal = "left_window_size is -2"},
        {TURN(""), .refusal = "cannot turn 5 entries"},
        {TURN("<rotary_embedding_dim = 2>"), .refusal = "the last of 1, not [2,2]"},
    };
    check_operator_rows(24, rows, COUNT_OF(rows));
}
