// Attention, with one head to a task. A task works through a band of queries at a time: BAND consecutive ones.
//
// Only one band's scores exist at once, in the thread's scratch, and the backward pass computes them again. The scores
// that a causal mask hides from a whole band are never computed.
#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/gemm.h"
#include "runtime/cpu/kernels/row_passes.h"
#include "runtime/kernels/product.h"

enum { BAND = 48 };

// One head's inputs, and what is left of its thread's scratch.
typedef struct Head {
    const AttentionParams *params;
    int64_t queries, keys;      // how many there are
    int64_t width, value_width; // the floats in a query or key, and in a value
    int64_t score_stride;       // from one query's scores to the next's
    Matrix q, k, v, mask;
    const uint8_t *dropout_mask; // NULL without dropout
    float *scratch;
} Head;

static Matrix head_matrix(const CpuLaunch *launch, int operand, int64_t head) {
    return matrix_of(&launch->views[operand], launch->data[operand], head);
}

static Matrix head_output(const CpuLaunch *launch, int output, int64_t head) {
    return head_matrix(launch, output_operand(launch, output), head);
}

static float *row_of(Matrix m, int64_t row) { return (float *)m.data + row * m.row_stride; }

// Fills in the sizes alone. Here and below, the inputs of "Attention" start at operand `first_input`.
static Head measure_head(const CpuLaunch *launch, int first_input) {
    const View *inputs = &launch->views[first_input], *q = &inputs[ATTENTION_QUERY], *k = &inputs[ATTENTION_KEY];
    Head head = {.params = launch->params,
                 .queries = q->shape.dims[q->shape.rank - 2],
                 .keys = k->shape.dims[k->shape.rank - 2],
                 .width = last_dim(q),
                 .value_width = last_dim(&inputs[ATTENTION_VALUE])};
    head.score_stride = round_up(head.keys, 32) + 16; // an odd number of cache lines, so columns spread over the cache
    return head;
}

static Head open_head(const CpuLaunch *launch, int first_input, int64_t index, int thread) {
    Head head = measure_head(launch, first_input);
    head.q = head_matrix(launch, first_input + ATTENTION_QUERY, index);
    head.k = head_matrix(launch, first_input + ATTENTION_KEY, index);
    head.v = head_matrix(launch, first_input + ATTENTION_VALUE, index);
    if (head.params->masked) head.mask = head_matrix(launch, first_input + ATTENTION_MASK, index);
    if (head.params->dropout_scale != 0) // its mask is the last input
        head.dropout_mask = (const uint8_t *)launch->data[launch->input_count - 1] + index * head.queries * head.keys;
    head.scratch = cpu_thread_scratch(launch->cpu, thread);
    return head;
}

static float *take_scratch(Head *head, int64_t floats) {
    head->scratch += floats;
    return head->scratch - floats;
}

static Packed pack(Head *head, Matrix b, int64_t depth, int64_t columns) {
    return gemm_pack(b, depth, columns, take_scratch(head, packed_floats(depth, columns)));
}

// Enough for the backward pass, which needs the more: five matrices with a row for each key (three packed inputs, dk
// and dv), room to pack a band of q or dy, and two bands of scores.
static Error *reserve_scratch(CpuLaunch *launch, int first_input) {
    Head head = measure_head(launch, first_input);
    int64_t widest = round_up(max64(head.width, head.value_width), TILE_COLUMNS);
    int64_t floats = (5 * round_up(head.keys, TILE_COLUMNS) + 2 * BAND) * widest + 2 * BAND * head.score_stride;
    return cpu_reserve_scratch(launch->cpu, floats * (int64_t)sizeof(float), 0);
}

// How many keys are visible to any of the first `queries` queries. Below, `seen` is that count for one query, and
// `band_keys` for its whole band.
static int64_t visible_keys(const Head *head, int64_t queries) {
    return head->params->causal ? min64(queries, head->keys) : head->keys;
}

// Scales and masks one query's raw scores, and zeroes those from `seen` to `band_keys`.
static void scale_and_mask(const Head *head, float *scores, int64_t query, int64_t seen, int64_t band_keys) {
    const float *mask = head->params->masked ? row_of(head->mask, query) : NULL;
    for (int64_t i = 0; i < seen; i += VECTOR_FLOATS) {
        Vec scaled = vec_load(scores + i) * head->params->scale;
        vec_store(scores + i, vec_only(mask ? scaled + vec_load_upto(mask + i, seen - i) : scaled, seen - i, 0));
    }
    for (int64_t i = round_up(seen, VECTOR_FLOATS); i < band_keys; i += VECTOR_FLOATS)
        vec_store(scores + i, vec_all(0));
}

static void apply_dropout(const Head *head, float *restrict row, int64_t query, int64_t seen) {
    if (!head->dropout_mask) return;
    const uint8_t *restrict mask = head->dropout_mask + query * head->keys;
    const float scale = head->params->dropout_scale;
    for (int64_t i = 0; i < seen; i++) row[i] *= (float)mask[i] * scale;
}

static void forward_task(const void *context, int64_t index, int thread) {
    const CpuLaunch *launch = context;
    Head head = open_head(launch, 0, index, thread);
    Matrix y = head_output(launch, ATTENTION_OUTPUT_Y, index);
    Matrix statistics = head_output(launch, ATTENTION_OUTPUT_STATISTICS, index);
    Packed transposed_k = pack(&head, matrix_transposed(head.k), head.width, head.keys);
    Packed v = pack(&head, head.v, head.keys, head.value_width);
    float *scores = take_scratch(&head, BAND * head.score_stride);
    for (int64_t first = 0; first < head.queries; first += BAND) {
        int64_t rows = min64(BAND, head.queries - first), band_keys = visible_keys(&head, first + rows);
        Product for_scores = {.rows = rows,
                              .columns = band_keys,
                              .depth = head.width,
                              .a = matrix_from(head.q, first, 0),
                              .c = scores,
                              .c_stride = head.score_stride};
        gemm_packed(&for_scores, transposed_k);

        // The softmax, except for its division by the total. That is cheaper on y, which has shorter rows.
        for (int64_t query = first; query < first + rows; query++) {
            float *row = scores + (query - first) * head.score_stride, *saved = row_of(statistics, query);
            int64_t seen = visible_keys(&head, query + 1);
            scale_and_mask(&head, row, query, seen, band_keys);
            float largest = row_largest(row, seen);
            saved[ATTENTION_STATISTIC_SHIFT] = largest == -INFINITY ? 0 : largest;
            float total = row_exponentials(row, row, seen, saved[ATTENTION_STATISTIC_SHIFT], /* stores_terms = */ true);
            saved[ATTENTION_STATISTIC_INVERSE_TOTAL] = total == 0 ? 0 : 1 / total;
            apply_dropout(&head, row, query, seen);
        }

        Product for_y = {.rows = rows,
                         .columns = head.value_width,
                         .depth = band_keys,
                         .a = {scores, head.score_stride, 1},
                         .c = row_of(y, first),
                         .c_stride = y.row_stride};
        gemm_packed(&for_y, v);
        for (int64_t query = first; query < first + rows; query++) {
            float inverse_total = row_of(statistics, query)[ATTENTION_STATISTIC_INVERSE_TOTAL];
            row_scale(row_of(y, query), head.value_width, inverse_total);
        }
    }
}

static float dot(const float *a, const float *b, int64_t count) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < count; i += VECTOR_FLOATS)
        sum_add_products(&sum, vec_load_upto(a + i, count - i), vec_load_upto(b + i, count - i), count - i);
    return sum_result(&sum);
}

// In place, turns one query's scaled and masked scores into probabilities p, and the gradient of p into that of the raw
// scores: p * (dp - mean) * scale, where `mean` is the sum of p * dp.
static void softmax_backward(float *scores, float *dscores, int64_t seen, int64_t band_keys, const float *saved,
                             float mean, float scale) {
    for (int64_t i = 0; i < seen; i += VECTOR_FLOATS) {
        Vec exponential = vec_exp(vec_load(scores + i) - saved[ATTENTION_STATISTIC_SHIFT]);
        Vec p = vec_only(exponential * saved[ATTENTION_STATISTIC_INVERSE_TOTAL], seen - i, 0);
        vec_store(scores + i, p);
        vec_store(dscores + i, vec_only(p * (vec_load(dscores + i) - mean) * scale, seen - i, 0));
    }
    for (int64_t i = round_up(seen, VECTOR_FLOATS); i < band_keys; i += VECTOR_FLOATS)
        vec_store(dscores + i, vec_all(0));
}

static float *take_zeros(Head *head, int64_t floats) {
    return memset(take_scratch(head, round_up(floats, WIDEST_VECTOR_FLOATS)), 0, (size_t)floats * sizeof(float));
}

static void store_rows(Matrix to, const float *from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) memcpy(row_of(to, i), from + i * columns, (size_t)columns * sizeof(float));
}

static void backward_task(const void *context, int64_t index, int thread) {
    const CpuLaunch *launch = context;
    Head head = open_head(launch, ATTENTION_GRADIENT_INPUTS, index, thread);
    Matrix dy = head_matrix(launch, ATTENTION_GRADIENT_DY, index), y = head_matrix(launch, ATTENTION_GRADIENT_Y, index);
    Matrix statistics = head_matrix(launch, ATTENTION_GRADIENT_STATISTICS, index);
    Matrix dq = head_output(launch, ATTENTION_GRADIENT_OUTPUT_DQ, index);
    int64_t width = head.width, value_width = head.value_width, stride = head.score_stride;
    Packed transposed_k = pack(&head, matrix_transposed(head.k), width, head.keys);
    Packed transposed_v = pack(&head, matrix_transposed(head.v), value_width, head.keys);
    Packed k = pack(&head, head.k, head.keys, width);
    float *dk = take_zeros(&head, head.keys * width), *dv = take_zeros(&head, head.keys * value_width);
    float *scores = take_scratch(&head, BAND * stride), *dscores = take_scratch(&head, BAND * stride);
    for (int64_t first = 0; first < head.queries; first += BAND) {
        int64_t rows = min64(BAND, head.queries - first), band_keys = visible_keys(&head, first + rows);
        Matrix band_q = matrix_from(head.q, first, 0), band_dy = matrix_from(dy, first, 0);

        // scores = q k', and dscores starts as the gradient of the probabilities, dy v'.
        Product for_scores = {
            .rows = rows, .columns = band_keys, .depth = width, .a = band_q, .c = scores, .c_stride = stride};
        gemm_packed(&for_scores, transposed_k);
        Product for_dscores = {
            .rows = rows, .columns = band_keys, .depth = value_width, .a = band_dy, .c = dscores, .c_stride = stride};
        gemm_packed(&for_dscores, transposed_v);

        for (int64_t query = first, at = 0; query < first + rows; query++, at += stride) {
            int64_t seen = visible_keys(&head, query + 1);
            float mean = dot(row_of(dy, query), row_of(y, query), value_width); // equals the sum of p * dp
            scale_and_mask(&head, scores + at, query, seen, band_keys);
            apply_dropout(&head, dscores + at, query, seen);
            softmax_backward(scores + at, dscores + at, seen, band_keys, row_of(statistics, query), mean,
                             head.params->scale);
            apply_dropout(&head, scores + at, query, seen);
        }

        // `scores` now holds the probabilities p. dq = dscores k. The chains of dk = dscores' q and dv = p' dy go on
        // from band to band.
        Product for_dq = {.rows = rows,
                          .columns = width,
                          .depth = band_keys,
                          .a = {dscores, stride, 1},
                          .c = row_of(dq, first),
                          .c_stride = dq.row_stride};
        gemm_packed(&for_dq, k);
        Product for_dk = {.rows = band_keys,
                          .columns = width,
                          .depth = rows,
                          .a = {dscores, 1, stride},
                          .c = dk,
                          .c_stride = width,
                          .continues = true};
        gemm_packed(&for_dk, gemm_pack(band_q, rows, width, head.scratch));
        Product for_dv = {.rows = band_keys,
                          .columns = value_width,
                          .depth = rows,
                          .a = {scores, 1, stride},
                          .c = dv,
                          .c_stride = value_width,
                          .continues = true};
        gemm_packed(&for_dv, gemm_pack(band_dy, rows, value_width, head.scratch));
    }
    store_rows(head_output(launch, ATTENTION_GRADIENT_OUTPUT_DK, index), dk, head.keys, width);
    store_rows(head_output(launch, ATTENTION_GRADIENT_OUTPUT_DV, index), dv, head.keys, value_width);
}

static int64_t count_heads(const View *view) { return shape_span(view->shape, 0, view->shape.rank - 2); }

static Error *prepare_forward(CpuLaunch *launch) { return reserve_scratch(launch, 0); }
static Error *prepare_backward(CpuLaunch *launch) { return reserve_scratch(launch, ATTENTION_GRADIENT_INPUTS); }

static void run_forward(const CpuLaunch *launch) {
    pool_run(launch->cpu->pool, count_heads(&launch->views[ATTENTION_QUERY]), forward_task, launch);
}

static void run_backward(const CpuLaunch *launch) {
    pool_run(launch->cpu->pool, count_heads(&launch->views[ATTENTION_GRADIENT_DY]), backward_task, launch);
}

const CpuKernel KERNEL_FAMILY(attention)[] = {
    {.name = "Attention", .prepare = prepare_forward, .run = run_forward},
    {.name = "AttentionGradient", .prepare = prepare_backward, .run = run_backward},
    {0},
};
