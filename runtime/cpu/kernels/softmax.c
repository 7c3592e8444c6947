// Softmax, and the cross-entropy loss. Each subtracts a row's largest element first, so that exp cannot overflow.

#include "runtime/cpu/kernels/row_passes.h"
#include "runtime/cpu/kernels/rows.h"
#include "runtime/kernels/faults.h"
#include "runtime/kernels/rows.h"

static void softmax_row(const CpuLaunch *launch, int64_t row, int64_t length) {
    const float *x = floats_at(launch, SOFTMAX_X, row * length);
    float *y = floats_at(launch, SOFTMAX_Y, row * length), largest = row_largest(x, length);
    if (((const SoftmaxParams *)launch->params)->logarithm) {
        float log_total = scalar_log(row_exponentials(NULL, x, length, largest, /* stores_terms = */ false));
        for (int64_t i = 0; i < length; i += VECTOR_FLOATS)
            vec_store_upto(y + i, vec_load_upto(x + i, length - i) - largest - log_total, length - i);
    } else {
        row_scale(y, length, 1 / row_exponentials(y, x, length, largest, /* stores_terms = */ true));
    }
}

// The row's label, or -1 where it does not count.
static int64_t label_of(const CpuLaunch *launch, int operand, int64_t row, int64_t classes) {
    int64_t label = ((const int64_t *)launch->data[operand])[row];
    if (label == ((const CrossEntropyParams *)launch->params)->ignore_index) return -1;
    if (label >= 0 && label < classes) return label;
    cpu_report_fault(launch->cpu, fault_of_label(label, classes));
    return -1;
}

static void cross_entropy_row(const CpuLaunch *launch, int64_t row, int64_t classes) {
    const CrossEntropyParams *params = launch->params;
    const float *x = floats_at(launch, CROSS_ENTROPY_LOGITS, row * classes);
    float *loss = floats_at(launch, CROSS_ENTROPY_LOSS, row);
    float *log_sum_exp = floats_at(launch, CROSS_ENTROPY_LOG_SUM_EXP, row);
    float *hit = floats_at(launch, CROSS_ENTROPY_HITS, row);
    int64_t label = label_of(launch, CROSS_ENTROPY_LABELS, row, classes);
    *loss = *log_sum_exp = *hit = 0;
    if (label < 0) return;
    float largest = row_largest(x, classes),
          log_total = scalar_log(row_exponentials(NULL, x, classes, largest, /* stores_terms = */ false));
    *log_sum_exp = largest + log_total;
    *loss = largest - x[label] + log_total;
    if (params->smoothing > 0) *loss += params->smoothing * (x[label] - row_total(x, classes) / (float)classes);
    // Among equal logits, the first is the prediction.
    if (params->finds_hits && x[label] == largest && row_largest(x, label) < largest) *hit = 1;
}

static void cross_entropy_gradient_row(const CpuLaunch *launch, int64_t row, int64_t classes) {
    const CrossEntropyParams *params = launch->params;
    const float *x = floats_at(launch, CROSS_ENTROPY_GRADIENT_LOGITS, row * classes);
    float *dx = floats_at(launch, CROSS_ENTROPY_GRADIENT_DLOGITS, row * classes);
    float dloss = *floats_at(launch, CROSS_ENTROPY_GRADIENT_DLOSS, row);
    float log_sum_exp = *floats_at(launch, CROSS_ENTROPY_GRADIENT_LOG_SUM_EXP, row);
    float smoothed_target = params->smoothing / (float)classes; // of every class but the label
    int64_t label = label_of(launch, CROSS_ENTROPY_GRADIENT_LABELS, row, classes);
    if (label < 0) {
        memset(dx, 0, (size_t)classes * sizeof *dx);
        return;
    }
    for (int64_t i = 0; i < classes; i += VECTOR_FLOATS)
        vec_store_upto(dx + i, (vec_exp(vec_load_upto(x + i, classes - i) - log_sum_exp) - smoothed_target) * dloss,
                       classes - i);
    dx[label] -= (1 - params->smoothing) * dloss;
}

static void run_softmax(const CpuLaunch *launch) { for_each_row(launch, SOFTMAX_X, softmax_row); }

static void run_cross_entropy(const CpuLaunch *launch) {
    for_each_row(launch, CROSS_ENTROPY_LOGITS, cross_entropy_row);
}

static void run_cross_entropy_gradient(const CpuLaunch *launch) {
    for_each_row(launch, CROSS_ENTROPY_GRADIENT_LOGITS, cross_entropy_gradient_row);
}

const CpuKernel KERNEL_FAMILY(softmax)[] = {
    {.name = "Softmax", .run = run_softmax},
    {.name = "CrossEntropy", .run = run_cross_entropy},
    {.name = "CrossEntropyGradient", .run = run_cross_entropy_gradient},
    {0},
};
