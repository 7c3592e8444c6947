// "AttentionGradient", after row_dots has found each query's `mean`. One dispatch gives dq, and another dk and dv.
#include "runtime/gpu/kernels/attention.cl"

typedef struct Upstream {
    GLOBAL const float *dy, *statistics, *means; // of the head
} Upstream;

FUNCTION Upstream upstream_of(const AttentionArguments *a, long head, GLOBAL const float *dy,
                              GLOBAL const float *statistics, GLOBAL const float *means) {
    Upstream upstream = {dy + matrix_offset(&a->heads, &a->dy, head),
                         statistics + head * a->queries * ATTENTION_STATISTIC_COUNT, means + head * a->queries};
    return upstream;
}

typedef struct GradientTiles {
    Sums kept_p, ds; // both 0 for a key that is not seen
} GradientTiles;

FUNCTION Sums multiply_either_way(Factor of_queries, Factor of_keys, bool rows_are_keys, LOCAL float *shared) {
    Factor left = rows_are_keys ? of_keys : of_queries, right = rows_are_keys ? of_queries : of_keys;
    return multiply_tile(&left, &right, shared);
}

FUNCTION GradientTiles gradient_tiles(const AttentionArguments *a, const Head *head, const Upstream *upstream,
                                      long first_query, long first_key, bool rows_are_keys, LOCAL float *shared) {
    Sums chains =
        multiply_either_way(rows_from(head->q, &a->q, first_query, a->queries, a->key_width),
                            rows_from(head->k, &a->k, first_key, a->keys, a->key_width), rows_are_keys, shared);
    Sums dots =
        multiply_either_way(rows_from(upstream->dy, &a->dy, first_query, a->queries, a->value_width),
                            rows_from(head->v, &a->v, first_key, a->keys, a->value_width), rows_are_keys, shared);
    GradientTiles tiles = {no_sums(), no_sums()};
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int j = 0; j < OWN; j++) {
            long t = first_query + (rows_are_keys ? own_column(j) : own_row(i));
            long s = first_key + (rows_are_keys ? own_row(i) : own_column(j));
            if (!sees(a, t, s)) continue;
            GLOBAL const float *statistics = upstream->statistics + t * ATTENTION_STATISTIC_COUNT;
            float p = scalar_exp(score_of(a, head, t, s, chains.at[i][j]) - statistics[ATTENTION_STATISTIC_SHIFT]) *
                      statistics[ATTENTION_STATISTIC_INVERSE_TOTAL];
            float dp = after_dropout(a, head, t, s, finish_sum(dots.at[i][j]));
            tiles.ds.at[i][j] = p * (dp - upstream->means[t]) * a->scale;
            tiles.kept_p.at[i][j] = after_dropout(a, head, t, s, p);
        }
    }
    return tiles;
}

FUNCTION void query_gradient(const AttentionArguments a, LOCAL float *shared, GLOBAL const float *q,
                             GLOBAL const float *k, GLOBAL const float *v, GLOBAL const float *mask,
                             GLOBAL const uint8_t *dropout_mask, GLOBAL const float *dy, GLOBAL const float *statistics,
                             GLOBAL const float *means, GLOBAL float *dq) {
    TilePlace tile = own_result_tile(&a);
    Head head = head_of(&a, tile.matrix, q, k, v, mask, dropout_mask);
    Upstream upstream = upstream_of(&a, tile.matrix, dy, statistics, means);
    Sums results[CHUNKS];
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) results[chunk] = no_sums();
    for (long first_key = 0; first_key < keys_seen(&a, tile.row); first_key += TILE) {
        GradientTiles tiles = gradient_tiles(&a, &head, &upstream, tile.row, first_key, false, shared);
        share_weights(&tiles.ds, shared);
        add_weighted_rows(results, shared, head.k, &a.k, first_key, a.keys, tile.column, a.key_width);
    }
    store_result(&a, results, dq, &a.result, tile, a.queries, a.key_width);
}

FUNCTION void key_value_gradient(const AttentionArguments a, LOCAL float *shared, GLOBAL const float *q,
                                 GLOBAL const float *k, GLOBAL const float *v, GLOBAL const float *mask,
                                 GLOBAL const uint8_t *dropout_mask, GLOBAL const float *dy,
                                 GLOBAL const float *statistics, GLOBAL const float *means, GLOBAL float *dk,
                                 GLOBAL float *dv) {
    TilePlace tile = own_result_tile(&a);
    Head head = head_of(&a, tile.matrix, q, k, v, mask, dropout_mask);
    Upstream upstream = upstream_of(&a, tile.matrix, dy, statistics, means);
    Sums key_results[CHUNKS], value_results[CHUNKS];
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) key_results[chunk] = value_results[chunk] = no_sums();
    for (long first_query = a.causal ? tile.row : 0; first_query < a.queries; first_query += TILE) {
        GradientTiles tiles = gradient_tiles(&a, &head, &upstream, first_query, tile.row, true, shared);
        share_weights(&tiles.ds, shared);
        add_weighted_rows(key_results, shared, head.q, &a.q, first_query, a.queries, tile.column, a.key_width);
        share_weights(&tiles.kept_p, shared);
        add_weighted_rows(value_results, shared, upstream.dy, &a.dy, first_query, a.queries, tile.column,
                          a.value_width);
    }
    store_result(&a, key_results, dk, &a.result, tile, a.keys, a.key_width);
    store_result(&a, value_results, dv, &a.second_result, tile, a.keys, a.value_width);
}
