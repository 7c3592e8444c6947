// Attention, one head to a task and a band of queries at a time. Scores never leave the thread's scratch, and those
// that a causal mask hides from a whole band are not computed. The backward pass computes them again.
#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/functions.h"
#include "runtime/cpu/kernels/gemm.h"
#include "runtime/kernels/product.h"

enum { BAND = 48, GRADIENT_Q = 3 }; // where q is among the gradient's inputs

typedef struct Head {
    const AttentionParams *params;
    int64_t queries, keys, width, value_width;
    int64_t score_stride;
    Matrix q, k, v, mask;
    const uint8_t *keep; // NULL without dropout
    float *scratch;      // the part not yet taken
} Head;

static Matrix operand(const CpuLaunch *launch, int index, int64_t head) {
    return matrix_of(&launch->views[index], launch->data[index], head);
}

static float *row_of(Matrix m, int64_t row) { return (float *)m.data + row * m.row_stride; }

static Head measure_head(const CpuLaunch *launch, int q_at) {
    const View *q = &launch->views[q_at], *k = q + 1;
    Head head = {launch->params, q->shape.dims[q->shape.rank - 2], k->shape.dims[k->shape.rank - 2], last_dim(q),
                 last_dim(q + 2)};
    head.score_stride = round_up(head.keys, 32) + 16; // an odd number of cache lines, so columns spread over the cache
    return head;
}

static Head open_head(const CpuLaunch *launch, int q_at, int64_t index, int thread) {
    Head head = measure_head(launch, q_at);
    head.q = operand(launch, q_at, index);
    head.k = operand(launch, q_at + 1, index);
    head.v = operand(launch, q_at + 2, index);
    if (head.params->masked) head.mask = operand(launch, q_at + 3, index);
    if (head.params->dropout_scale != 0)
        head.keep = (const uint8_t *)launch->data[launch->input_count - 1] + index * head.queries * head.keys;
    head.scratch = cpu_thread_scratch(launch->cpu, thread);
    return head;
}

static float *take(Head *head, int64_t floats) {
    head->scratch += floats;
    return head->scratch - floats;
}

static Packed pack(Head *head, Matrix b, int64_t depth, int64_t columns) {
    return gemm_pack(b, depth, columns, take(head, packed_floats(depth, columns)));
}

static Error *reserve(CpuLaunch *launch, int q_at) {
    Head head = measure_head(launch, q_at);
    int64_t widest = round_up(max64(head.width, head.value_width), TILE_COLUMNS);
    int64_t floats = (5 * round_up(head.keys, TILE_COLUMNS) + 2 * BAND) * widest + 2 * BAND * head.score_stride;
    return cpu_reserve_scratch(launch->cpu, floats * (int64_t)sizeof(float), 0);
}

// How many keys the first `queries` queries see between them.
static int64_t visible(const Head *head, int64_t queries) {
    return head->params->causal ? min64(queries, head->keys) : head->keys;
}

// Scales and masks one query's raw scores, and zeroes those from `seen` to the band's `reach`.
static void finish_scores(const Head *head, float *scores, int64_t query, int64_t seen, int64_t reach) {
    const float *mask = head->params->masked ? row_of(head->mask, query) : NULL;
    for (int64_t i = 0; i < seen; i += LANES) {
        Vec scaled = vec_load(scores + i) * head->params->scale;
        vec_store(scores + i, vec_only(mask ? scaled + vec_load_upto(mask + i, seen - i) : scaled, seen - i, 0));
    }
    for (int64_t i = round_up(seen, LANES); i < reach; i += LANES) vec_store(scores + i, vec_all(0));
}

static void drop_out(const Head *head, float *restrict row, int64_t query, int64_t seen) {
    if (!head->keep) return;
    const uint8_t *restrict keep = head->keep + query * head->keys;
    const float scale = head->params->dropout_scale;
    for (int64_t i = 0; i < seen; i++) row[i] *= (float)keep[i] * scale;
}

static void forward_task(const void *context, int64_t index, int thread) {
    const CpuLaunch *launch = context;
    Head head = open_head(launch, 0, index, thread);
    Matrix y = operand(launch, launch->input_count, index),
           statistics = operand(launch, launch->input_count + 1, index);
    Packed keys = pack(&head, matrix_transposed(head.k), head.width, head.keys);
    Packed values = pack(&head, head.v, head.keys, head.value_width);
    float *scores = take(&head, BAND * head.score_stride);
    for (int64_t first = 0; first < head.queries; first += BAND) {
        int64_t rows = min64(BAND, head.queries - first), reach = visible(&head, first + rows);
        gemm_packed(&(Product){rows, reach, head.width, matrix_from(head.q, first, 0), scores, head.score_stride},
                    keys);
        for (int64_t query = first; query < first + rows; query++) {
            float *row = scores + (query - first) * head.score_stride, *saved = row_of(statistics, query);
            int64_t seen = visible(&head, query + 1);
            finish_scores(&head, row, query, seen, reach);
            float largest = row_largest(row, seen);
            saved[0] = largest == -INFINITY ? 0 : largest;
            float total = row_exponentials(row, row, seen, saved[0], true);
            saved[1] = total == 0 ? 0 : 1 / total;
            drop_out(&head, row, query, seen);
        }
        Matrix weights = {scores, head.score_stride, 1};
        gemm_packed(&(Product){rows, head.value_width, reach, weights, row_of(y, first), y.row_stride}, values);
        for (int64_t query = first; query < first + rows; query++)
            row_affine(row_of(y, query), row_of(y, query), head.value_width, row_of(statistics, query)[1], 0);
    }
}

static float dot(const float *a, const float *b, int64_t count) {
    Vec sum = {0};
    for (int64_t i = 0; i < count; i += LANES)
        sum = vec_fma(vec_load_upto(a + i, count - i), vec_load_upto(b + i, count - i), sum);
    return vec_total(sum);
}

// Turns finished scores into probabilities, and the probabilities' gradient into the raw scores'.
static void softmax_backward(float *scores, float *slopes, int64_t seen, int64_t reach, const float *saved, float mean,
                             float scale) {
    for (int64_t i = 0; i < seen; i += LANES) {
        Vec p = vec_only(vec_exp(vec_load(scores + i) - saved[0]) * saved[1], seen - i, 0);
        vec_store(scores + i, p);
        vec_store(slopes + i, vec_only(p * (vec_load(slopes + i) - mean) * scale, seen - i, 0));
    }
    for (int64_t i = round_up(seen, LANES); i < reach; i += LANES) vec_store(slopes + i, vec_all(0));
}

static float *take_zeros(Head *head, int64_t floats) {
    return memset(take(head, round_up(floats, 16)), 0, (size_t)floats * sizeof(float));
}

static void store_rows(Matrix to, const float *from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) memcpy(row_of(to, i), from + i * columns, (size_t)columns * sizeof(float));
}

static void backward_task(const void *context, int64_t index, int thread) {
    const CpuLaunch *launch = context;
    Head head = open_head(launch, GRADIENT_Q, index, thread);
    Matrix dy = operand(launch, 0, index), y = operand(launch, 1, index), statistics = operand(launch, 2, index);
    Matrix dq = operand(launch, launch->input_count, index);
    int64_t width = head.width, value_width = head.value_width, stride = head.score_stride;
    Packed keys_across = pack(&head, matrix_transposed(head.k), width, head.keys);
    Packed values_across = pack(&head, matrix_transposed(head.v), value_width, head.keys);
    Packed keys = pack(&head, head.k, head.keys, width);
    float *dk = take_zeros(&head, head.keys * width), *dv = take_zeros(&head, head.keys * value_width);
    float *scores = take(&head, BAND * stride), *slopes = take(&head, BAND * stride);
    for (int64_t first = 0; first < head.queries; first += BAND) {
        int64_t rows = min64(BAND, head.queries - first), reach = visible(&head, first + rows);
        Matrix band_q = matrix_from(head.q, first, 0), band_dy = matrix_from(dy, first, 0);
        gemm_packed(&(Product){rows, reach, width, band_q, scores, stride}, keys_across);
        gemm_packed(&(Product){rows, reach, value_width, band_dy, slopes, stride}, values_across);
        for (int64_t query = first, at = 0; query < first + rows; query++, at += stride) {
            int64_t seen = visible(&head, query + 1);
            float mean = dot(row_of(dy, query), row_of(y, query), value_width);
            finish_scores(&head, scores + at, query, seen, reach);
            drop_out(&head, slopes + at, query, seen);
            softmax_backward(scores + at, slopes + at, seen, reach, row_of(statistics, query), mean,
                             head.params->scale);
            drop_out(&head, scores + at, query, seen);
        }
        gemm_packed(&(Product){rows, width, reach, {slopes, stride, 1}, row_of(dq, first), dq.row_stride}, keys);
        gemm_packed(&(Product){reach, width, rows, {slopes, 1, stride}, dk, width, .adds = true},
                    gemm_pack(band_q, rows, width, head.scratch));
        gemm_packed(&(Product){reach, value_width, rows, {scores, 1, stride}, dv, value_width, .adds = true},
                    gemm_pack(band_dy, rows, value_width, head.scratch));
    }
    store_rows(operand(launch, launch->input_count + 1, index), dk, head.keys, width);
    store_rows(operand(launch, launch->input_count + 2, index), dv, head.keys, value_width);
}

static int64_t count_heads(const CpuLaunch *launch) {
    return shape_span(launch->views[0].shape, 0, launch->views[0].shape.rank - 2);
}

static Error *prepare_forward(CpuLaunch *launch) { return reserve(launch, 0); }
static Error *prepare_backward(CpuLaunch *launch) { return reserve(launch, GRADIENT_Q); }
static void run_forward(const CpuLaunch *launch) {
    pool_run(launch->cpu->pool, count_heads(launch), forward_task, launch);
}
static void run_backward(const CpuLaunch *launch) {
    pool_run(launch->cpu->pool, count_heads(launch), backward_task, launch);
}

const CpuKernel KERNEL_FAMILY(attention)[] = {
    {"Attention", prepare_forward, run_forward},
    {"AttentionGradient", prepare_backward, run_backward},
    {0},
};
