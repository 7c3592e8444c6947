// Softmax, layer normalisation and cross-entropy, one row at a time.
#include "runtime/kernels/rows.h"

#include "runtime/kernels/faults.h"
#include "runtime/kernels/functions.h"
#include "runtime/reference/reference.h"

typedef struct Rows {
    int64_t count, n;
} Rows;

static Rows rows_of(const CpuLaunch *launch, int operand) {
    Shape shape = launch->views[operand].shape;
    return (Rows){shape_span(shape, 0, shape.rank - 1), shape.dims[shape.rank - 1]};
}

static float *at(const CpuLaunch *launch, int operand, int64_t offset) {
    return (float *)launch->data[operand] + offset;
}

static float mean_of(const float *x, int64_t n) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < n; i++) blocked_sum_add(&sum, x[i]);
    return blocked_sum_result(&sum) / (float)n;
}

static float sum_of_exponentials(const float *x, int64_t n, float largest) {
    BlockedSum sum = {0};
    for (int64_t i = 0; i < n; i++) blocked_sum_add(&sum, scalar_exp(x[i] - largest));
    return blocked_sum_result(&sum);
}

static void softmax(const CpuLaunch *launch) {
    const SoftmaxParams *params = launch->params;
    Rows rows = rows_of(launch, SOFTMAX_X);
    for (int64_t row = 0, n = rows.n; row < rows.count; row++) {
        const float *x = at(launch, SOFTMAX_X, row * n);
        float *y = at(launch, SOFTMAX_Y, row * n), largest = largest_of(x, n),
              total = sum_of_exponentials(x, n, largest);
        for (int64_t i = 0; i < n; i++)
            y[i] = params->logarithm ? x[i] - largest - scalar_log(total) : scalar_exp(x[i] - largest) * (1 / total);
    }
}

static void layer_norm(const CpuLaunch *launch) {
    const LayerNormParams *params = launch->params;
    const float *scale = launch->data[LAYER_NORM_SCALE], *bias = launch->data[LAYER_NORM_BIAS];
    Rows rows = rows_of(launch, LAYER_NORM_X);
    for (int64_t row = 0, n = rows.n; row < rows.count; row++) {
        const float *x = at(launch, LAYER_NORM_X, row * n);
        float *y = at(launch, LAYER_NORM_Y, row * n), mean = mean_of(x, n);
        BlockedSum squares = {0};
        for (int64_t i = 0; i < n; i++) blocked_sum_add_product(&squares, x[i] - mean, x[i] - mean);
        float inverse_deviation = 1 / sqrtf(blocked_sum_result(&squares) / (float)n + params->epsilon);
        for (int64_t i = 0; i < n; i++) y[i] = fmaf((x[i] - mean) * inverse_deviation, scale[i], bias[i]);
        *at(launch, LAYER_NORM_MEAN, row) = mean;
        *at(launch, LAYER_NORM_INVERSE_DEVIATION, row) = inverse_deviation;
    }
}

static float unit_at(const CpuLaunch *launch, int64_t row, int64_t n, int64_t i) {
    float centered = *at(launch, LAYER_NORM_GRADIENT_X, row * n + i) - *at(launch, LAYER_NORM_GRADIENT_MEAN, row);
    return centered * *at(launch, LAYER_NORM_GRADIENT_INVERSE_DEVIATION, row);
}

static void sum_down_column(const CpuLaunch *launch, Rows rows, int64_t i) {
    float dscale = 0, dbias = 0;
    for (int64_t first = 0; first < rows.count; first += LAYER_NORM_BLOCK_ROWS) {
        float scale_chain = 0, bias_chain = 0;
        for (int64_t row = first; row < min64(rows.count, first + LAYER_NORM_BLOCK_ROWS); row++) {
            float dy = *at(launch, LAYER_NORM_GRADIENT_DY, row * rows.n + i);
            scale_chain = fmaf(dy, unit_at(launch, row, rows.n, i), scale_chain);
            bias_chain += dy;
        }
        dscale += finish_sum(scale_chain);
        dbias += finish_sum(bias_chain);
    }
    *at(launch, LAYER_NORM_GRADIENT_DSCALE, i) = dscale;
    *at(launch, LAYER_NORM_GRADIENT_DBIAS, i) = dbias;
}

static void layer_norm_gradient(const CpuLaunch *launch) {
    const float *scale = launch->data[LAYER_NORM_GRADIENT_SCALE];
    Rows rows = rows_of(launch, LAYER_NORM_GRADIENT_DY);
    for (int64_t i = 0; i < rows.n; i++) sum_down_column(launch, rows, i); // first, since dx may overwrite dy
    for (int64_t row = 0, n = rows.n; row < rows.count; row++) {
        const float *dy = at(launch, LAYER_NORM_GRADIENT_DY, row * n);
        float *dx = at(launch, LAYER_NORM_GRADIENT_DX, row * n);
        BlockedSum sum = {0}, dot = {0};
        for (int64_t i = 0; i < n; i++) {
            blocked_sum_add(&sum, dy[i] * scale[i]);
            blocked_sum_add_product(&dot, dy[i] * scale[i], unit_at(launch, row, n, i));
        }
        float shift = blocked_sum_result(&sum) / (float)n, tilt = blocked_sum_result(&dot) / (float)n;
        float inverse_deviation = *at(launch, LAYER_NORM_GRADIENT_INVERSE_DEVIATION, row);
        for (int64_t i = 0; i < n; i++)
            dx[i] = fmaf(unit_at(launch, row, n, i), -tilt, dy[i] * scale[i] - shift) * inverse_deviation;
    }
}

// Whether a row with this label has a loss. A label that is no class is a fault.
static bool counts(const CpuLaunch *launch, int64_t label, int64_t classes) {
    const CrossEntropyParams *params = launch->params;
    if (label == params->ignore_index) return false;
    bool is_class = label >= 0 && label < classes;
    if (!is_class) cpu_report_fault(launch->cpu, fault_of_label(label, classes));
    return is_class;
}

static bool is_first_largest(const float *x, int64_t label, float largest) {
    return x[label] == largest && largest_of(x, label) < largest;
}

static void cross_entropy(const CpuLaunch *launch) {
    const CrossEntropyParams *params = launch->params;
    const int64_t *labels = launch->data[CROSS_ENTROPY_LABELS];
    float *loss = launch->data[CROSS_ENTROPY_LOSS], *log_sum_exp = launch->data[CROSS_ENTROPY_LOG_SUM_EXP];
    float *hits = launch->data[CROSS_ENTROPY_HITS];
    Rows rows = rows_of(launch, CROSS_ENTROPY_LOGITS);
    for (int64_t row = 0, n = rows.n; row < rows.count; row++) {
        const float *x = at(launch, CROSS_ENTROPY_LOGITS, row * n);
        int64_t label = labels[row];
        loss[row] = log_sum_exp[row] = hits[row] = 0;
        if (!counts(launch, label, n)) continue;
        float largest = largest_of(x, n), log_total = scalar_log(sum_of_exponentials(x, n, largest));
        log_sum_exp[row] = largest + log_total;
        loss[row] = largest - x[label] + log_total;
        if (params->smoothing > 0) loss[row] += params->smoothing * (x[label] - mean_of(x, n));
        if (params->finds_hits && is_first_largest(x, label, largest)) hits[row] = 1;
    }
}

static void cross_entropy_gradient(const CpuLaunch *launch) {
    const CrossEntropyParams *params = launch->params;
    const int64_t *labels = launch->data[CROSS_ENTROPY_GRADIENT_LABELS];
    const float *dloss = launch->data[CROSS_ENTROPY_GRADIENT_DLOSS];
    const float *log_sum_exp = launch->data[CROSS_ENTROPY_GRADIENT_LOG_SUM_EXP];
    Rows rows = rows_of(launch, CROSS_ENTROPY_GRADIENT_LOGITS);
    for (int64_t row = 0, n = rows.n; row < rows.count; row++) {
        const float *x = at(launch, CROSS_ENTROPY_GRADIENT_LOGITS, row * n);
        float *dx = at(launch, CROSS_ENTROPY_GRADIENT_DLOGITS, row * n);
        bool has_loss = counts(launch, labels[row], n);
        for (int64_t i = 0; i < n; i++)
            dx[i] = has_loss ? (scalar_exp(x[i] - log_sum_exp[row]) - params->smoothing / (float)n) * dloss[row] : 0;
        if (has_loss) dx[labels[row]] -= (1 - params->smoothing) * dloss[row];
    }
}

const CpuKernel reference_rows_kernels[] = {
    {.name = "Softmax", .run = softmax},
    {.name = "LayerNorm", .run = layer_norm},
    {.name = "LayerNormGradient", .run = layer_norm_gradient},
    {.name = "CrossEntropy", .run = cross_entropy},
    {.name = "CrossEntropyGradient", .run = cross_entropy_gradient},
    {0},
};
