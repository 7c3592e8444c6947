// "Attention", in two passes over the keys: for the largest score, and then for the sums. One pass would have to scale
// its sums whenever it met a larger score, and so would round differently.
#include "runtime/gpu/kernels/attention.cl"

#define GROUPS_AT_ONCE (CHUNKS == 1 ? 2 : 1)

// A key that is not seen scores -infinity.
FUNCTION Sums score_tile(const AttentionArguments *a, const Head *head, long first_query, long first_key,
                         LOCAL float *shared) {
    Factor queries = rows_from(head->q, &a->q, first_query, a->queries, a->key_width);
    Factor keys = rows_from(head->k, &a->k, first_key, a->keys, a->key_width);
    Sums scores = multiply_tile(&queries, &keys, shared);
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int j = 0; j < OWN; j++) {
            long t = first_query + own_row(i), s = first_key + own_column(j);
            scores.at[i][j] = sees(a, t, s) ? score_of(a, head, t, s, scores.at[i][j]) : -INFINITY;
        }
    }
    return scores;
}

// Leaves them as the row values.
FUNCTION void find_shifts(const AttentionArguments *a, const Head *head, long first_query, LOCAL float *shared) {
    Sums largest;
    UNROLL for (int i = 0; i < OWN * OWN; i++) largest.at[i / OWN][i % OWN] = -INFINITY;
    for (long first_key = 0; first_key < keys_seen(a, first_query); first_key += TILE) {
        Sums scores = score_tile(a, head, first_query, first_key, shared);
        UNROLL for (int i = 0; i < OWN * OWN; i++) {
            if (scores.at[i / OWN][i % OWN] > largest.at[i / OWN][0])
                largest.at[i / OWN][0] = scores.at[i / OWN][i % OWN];
        }
    }
    share_weights(&largest, shared);
    if (THREAD < TILE) {
        float shift = -INFINITY;
        for (int column = 0; column < TILE; column += OWN) {
            float candidate = shared[WEIGHTS_AT + column * SLAB_WIDTH + THREAD];
            if (candidate > shift) shift = candidate;
        }
        shared[ROW_VALUES_AT + THREAD] = shift == -INFINITY ? 0 : shift + 0.F;
    }
    BARRIER();
}

// The blocked sum of a query's exponentials. Four threads share its partial sums, and the first has the total.
#define OWN_PARTIALS (SUM_PARTIALS * TILE / GROUP_THREADS)
typedef struct RowSum {
    float partials[OWN_PARTIALS];
    double total;
} RowSum;

FUNCTION int own_partial(int i) { return THREAD / TILE * OWN_PARTIALS + i; }

FUNCTION void add_shared_weights(RowSum *sum, LOCAL const float *shared) {
    UNROLL for (int i = 0; i < OWN_PARTIALS; i++) {
        UNROLL for (int key = 0; key < TILE; key += SUM_PARTIALS) {
            sum->partials[i] += shared[WEIGHTS_AT + (key + own_partial(i)) * SLAB_WIDTH + THREAD % TILE];
        }
    }
}

FUNCTION void end_block(RowSum *sum, LOCAL float *shared) {
    LOCAL float *partials = shared + WEIGHTS_AT + THREAD % TILE;
    UNROLL for (int i = 0; i < OWN_PARTIALS; i++) {
        partials[own_partial(i) * SLAB_WIDTH] = sum->partials[i];
        sum->partials[i] = 0;
    }
    BARRIER();
    if (THREAD < TILE) {
        for (int upper = SUM_PARTIALS / 2; upper > 0; upper /= 2)
            for (int i = 0; i < upper; i++) partials[i * SLAB_WIDTH] += partials[(i + upper) * SLAB_WIDTH];
        sum->total += partials[0];
    }
    BARRIER();
}

FUNCTION void attend_to_tile(const AttentionArguments *a, const Head *head, TilePlace tile, long first_key, RowSum *sum,
                             Sums *results, LOCAL float *shared) {
    Sums weights = score_tile(a, head, tile.row, first_key, shared);
    UNROLL for (int i = 0; i < OWN; i++) {
        float shift = shared[ROW_VALUES_AT + own_row(i)];
        UNROLL for (int j = 0; j < OWN; j++) weights.at[i][j] = scalar_exp(weights.at[i][j] - shift);
    }
    share_weights(&weights, shared);
    add_shared_weights(sum, shared);
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int j = 0; j < OWN; j++) {
            weights.at[i][j] =
                after_dropout(a, head, tile.row + own_row(i), first_key + own_column(j), weights.at[i][j]);
        }
    }
    BARRIER();
    share_weights(&weights, shared);
    add_weighted_rows(results, shared, head->v, &a->v, first_key, a->keys, tile.column, a->value_width);
}

FUNCTION void attend(const AttentionArguments a, LOCAL float *shared, GLOBAL const float *q, GLOBAL const float *k,
                     GLOBAL const float *v, GLOBAL const float *mask, GLOBAL const uint8_t *dropout_mask,
                     GLOBAL float *y, GLOBAL float *statistics) {
    TilePlace tile = own_result_tile(&a);
    Head head = head_of(&a, tile.matrix, q, k, v, mask, dropout_mask);
    find_shifts(&a, &head, tile.row, shared);

    RowSum sum = {{0}, 0};
    Sums results[CHUNKS];
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) results[chunk] = no_sums();
    long seen = keys_seen(&a, tile.row);
    for (long block = 0; block < seen; block += SUM_BLOCK) {
        for (long first_key = block; first_key < least(block + SUM_BLOCK, seen); first_key += TILE)
            attend_to_tile(&a, &head, tile, first_key, &sum, results, shared);
        end_block(&sum, shared);
    }

    if (THREAD < TILE) {
        float total = finish_sum((float)sum.total), inverse_total = total == 0 ? 0 : 1 / total;
        if (tile.column == 0 && tile.row + THREAD < a.queries) {
            statistics += (tile.matrix * a.queries + tile.row + THREAD) * ATTENTION_STATISTIC_COUNT;
            statistics[ATTENTION_STATISTIC_SHIFT] = shared[ROW_VALUES_AT + THREAD];
            statistics[ATTENTION_STATISTIC_INVERSE_TOTAL] = inverse_total;
        }
        shared[ROW_VALUES_AT + THREAD] = inverse_total;
    }
    BARRIER();
    y += matrix_offset(&a.heads, &a.result, tile.matrix);
    UNROLL for (int i = 0; i < OWN; i++) {
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
            long t = tile.row + own_row(i), column = tile.column + chunk * TILE + own_column(0);
            Four four = own_results(&results[chunk], i, 0);
            UNROLL for (int j = 0; j < 4; j++) four.at[j] *= shared[ROW_VALUES_AT + own_row(i)];
            if (t < a.queries) store_four(y + t * a.result.down + column, 1, a.value_width - column, four);
        }
    }
}
