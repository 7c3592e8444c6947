// Attention, one query at a time.
#include "runtime/kernels/functions.h"
#include "runtime/kernels/product.h"
#include "runtime/reference/matrices.h"

typedef struct Head {
    const AttentionParams *params;
    StridedMatrix q, k, v, mask;
    const uint8_t *dropout_mask; // NULL without dropout
} Head;

// The inputs of "Attention" start at operand `first`.
static Head head_of(const CpuLaunch *launch, int first, int64_t index) {
    Head head = {launch->params, operand_matrix(launch, first + ATTENTION_QUERY, index),
                 operand_matrix(launch, first + ATTENTION_KEY, index),
                 operand_matrix(launch, first + ATTENTION_VALUE, index)};
    if (head.params->masked) head.mask = operand_matrix(launch, first + ATTENTION_MASK, index);
    if (head.params->dropout_scale != 0)
        head.dropout_mask = (const uint8_t *)launch->data[launch->input_count - 1] + index * head.q.rows * head.k.rows;
    return head;
}

static int64_t keys_seen(const Head *head, int64_t t) {
    return head->params->causal ? min64(t + 1, head->k.rows) : head->k.rows;
}

static float chain_of_rows(StridedMatrix a, int64_t a_row, StridedMatrix b, int64_t b_row) {
    return chain_of_products(entry(a, a_row, 0), a.across, entry(b, b_row, 0), b.across, a.columns);
}

static float score(const Head *head, int64_t t, int64_t s) {
    float scaled = chain_of_rows(head->q, t, head->k, s) * head->params->scale;
    return head->params->masked ? scaled + *entry(head->mask, t, s) : scaled;
}

static float after_dropout(const Head *head, int64_t t, int64_t s, float x) {
    if (!head->dropout_mask) return x;
    return x * ((float)head->dropout_mask[t * head->k.rows + s] * head->params->dropout_scale);
}

// `weights` has room for a float for each key.
static void attend(const Head *head, int64_t t, float *weights, StridedMatrix y, StridedMatrix statistics) {
    int64_t seen = keys_seen(head, t);
    for (int64_t s = 0; s < seen; s++) weights[s] = score(head, t, s);
    float shift = largest_of(weights, seen);
    if (shift == -INFINITY) shift = 0;
    BlockedSum sum = {0};
    for (int64_t s = 0; s < seen; s++) {
        float e = scalar_exp(weights[s] - shift);
        blocked_sum_add(&sum, e);
        weights[s] = after_dropout(head, t, s, e);
    }
    float total = blocked_sum_result(&sum), inverse_total = total == 0 ? 0 : 1 / total;
    for (int64_t j = 0; j < y.columns; j++)
        *entry(y, t, j) = chain_of_products(weights, 1, entry(head->v, 0, j), head->v.down, seen) * inverse_total;
    *entry(statistics, t, ATTENTION_STATISTIC_SHIFT) = shift;
    *entry(statistics, t, ATTENTION_STATISTIC_INVERSE_TOTAL) = inverse_total;
}

static Error *prepare_attention(CpuLaunch *launch) {
    Shape k = launch->views[ATTENTION_KEY].shape;
    return cpu_reserve_scratch(launch->cpu, 0, k.dims[k.rank - 2] * (int64_t)sizeof(float));
}

static void attention(const CpuLaunch *launch) {
    for (int64_t index = 0; index < count_matrices(&launch->views[ATTENTION_QUERY]); index++) {
        Head head = head_of(launch, 0, index);
        StridedMatrix y = operand_matrix(launch, launch->input_count + ATTENTION_OUTPUT_Y, index);
        StridedMatrix statistics = operand_matrix(launch, launch->input_count + ATTENTION_OUTPUT_STATISTICS, index);
        for (int64_t t = 0; t < head.q.rows; t++) attend(&head, t, launch->cpu->shared_scratch.data, y, statistics);
    }
}

// The next three keep a chain running in each element of a matrix.
static StridedMatrix start_chains(const CpuLaunch *launch, int output, int64_t index) {
    StridedMatrix sums = operand_matrix(launch, launch->input_count + output, index);
    for (int64_t i = 0; i < sums.rows; i++)
        for (int64_t j = 0; j < sums.columns; j++) *entry(sums, i, j) = 0;
    return sums;
}

static void extend_chains(StridedMatrix sums, int64_t row, float factor, StridedMatrix x, int64_t x_row) {
    for (int64_t j = 0; j < sums.columns; j++)
        *entry(sums, row, j) = fmaf(factor, *entry(x, x_row, j), *entry(sums, row, j));
}

static void finish_chains(StridedMatrix sums) {
    for (int64_t i = 0; i < sums.rows; i++)
        for (int64_t j = 0; j < sums.columns; j++) *entry(sums, i, j) = finish_sum(*entry(sums, i, j));
}

static void gradient_of_head(const CpuLaunch *launch, int64_t index) {
    Head head = head_of(launch, ATTENTION_GRADIENT_INPUTS, index);
    StridedMatrix dy = operand_matrix(launch, ATTENTION_GRADIENT_DY, index);
    StridedMatrix y = operand_matrix(launch, ATTENTION_GRADIENT_Y, index);
    StridedMatrix statistics = operand_matrix(launch, ATTENTION_GRADIENT_STATISTICS, index);
    StridedMatrix dq = start_chains(launch, ATTENTION_GRADIENT_OUTPUT_DQ, index);
    StridedMatrix dk = start_chains(launch, ATTENTION_GRADIENT_OUTPUT_DK, index);
    StridedMatrix dv = start_chains(launch, ATTENTION_GRADIENT_OUTPUT_DV, index);
    for (int64_t t = 0; t < head.q.rows; t++) {
        BlockedSum sum = {0};
        for (int64_t j = 0; j < y.columns; j++) blocked_sum_add_product(&sum, *entry(dy, t, j), *entry(y, t, j));
        float mean = blocked_sum_result(&sum), shift = *entry(statistics, t, ATTENTION_STATISTIC_SHIFT);
        float inverse_total = *entry(statistics, t, ATTENTION_STATISTIC_INVERSE_TOTAL);
        for (int64_t s = 0; s < keys_seen(&head, t); s++) {
            float p = scalar_exp(score(&head, t, s) - shift) * inverse_total;
            float dp = after_dropout(&head, t, s, chain_of_rows(dy, t, head.v, s));
            float ds = p * (dp - mean) * head.params->scale;
            extend_chains(dq, t, ds, head.k, s);
            extend_chains(dk, s, ds, head.q, t);
            extend_chains(dv, s, after_dropout(&head, t, s, p), dy, t);
        }
    }
    finish_chains(dq);
    finish_chains(dk);
    finish_chains(dv);
}

static void attention_gradient(const CpuLaunch *launch) {
    for (int64_t index = 0; index < count_matrices(&launch->views[ATTENTION_GRADIENT_DY]); index++)
        gradient_of_head(launch, index);
}

const CpuKernel reference_attention_kernels[] = {
    {.name = "Attention", .prepare = prepare_attention, .run = attention},
    {.name = "AttentionGradient", .run = attention_gradient},
    {0},
};
