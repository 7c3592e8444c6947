// Softmax, alone and with its loss.
#include <inttypes.h>

#include "runtime/cpu/kernels/functions.h"
#include "runtime/cpu/kernels/rows.h"
#include "runtime/kernels/rows.h"

static void softmax_row(const CpuLaunch *launch, int64_t row, int64_t length) {
    const float *x = floats_at(launch, 0, row * length);
    float *y = floats_at(launch, 1, row * length), largest = row_largest(x, length);
    if (((const SoftmaxParams *)launch->params)->logarithm) {
        float total = row_exponentials(NULL, x, length, largest, false);
        row_affine(y, x, length, 1, -largest);
        row_affine(y, y, length, 1, -logf(total));
    } else {
        row_affine(y, y, length, 1 / row_exponentials(y, x, length, largest, true), 0);
    }
}

// The row's label, or -1 where it does not count.
static int64_t label_of(const CpuLaunch *launch, int operand, int64_t row, int64_t classes) {
    int64_t label = ((const int64_t *)launch->data[operand])[row];
    if (label == ((const CrossEntropyParams *)launch->params)->ignore_index) return -1;
    if (label >= 0 && label < classes) return label;
    cpu_report_fault(launch->cpu, error_input("label %" PRId64 " is not one of %" PRId64 " classes", label, classes));
    return -1;
}

static void cross_entropy_row(const CpuLaunch *launch, int64_t row, int64_t classes) {
    const CrossEntropyParams *params = launch->params;
    const float *x = floats_at(launch, 0, row * classes);
    float *loss = floats_at(launch, 2, row), *log_total = floats_at(launch, 3, row), *hit = floats_at(launch, 4, row);
    int64_t label = label_of(launch, 1, row, classes);
    *loss = *log_total = *hit = 0;
    if (label < 0) return;
    float largest = row_largest(x, classes), excess = logf(row_exponentials(NULL, x, classes, largest, false));
    *log_total = largest + excess;
    *loss = largest - x[label] + excess;
    if (params->smoothing > 0) *loss += params->smoothing * (x[label] - row_total(x, classes) / (float)classes);
    if (params->finds_hits) *hit = (float)(x[label] == largest && row_largest(x, label) < largest);
}

static void cross_entropy_gradient_row(const CpuLaunch *launch, int64_t row, int64_t classes) {
    const CrossEntropyParams *params = launch->params;
    const float *x = floats_at(launch, 1, row * classes);
    float *dx = floats_at(launch, 4, row * classes), dloss = *floats_at(launch, 0, row);
    float log_total = *floats_at(launch, 3, row), spread = params->smoothing / (float)classes;
    int64_t label = label_of(launch, 2, row, classes);
    if (label < 0) {
        memset(dx, 0, (size_t)classes * sizeof *dx);
        return;
    }
    for (int64_t i = 0; i < classes; i += LANES)
        vec_store_upto(dx + i, (vec_exp(vec_load_upto(x + i, classes - i) - log_total) - spread) * dloss, classes - i);
    dx[label] -= (1 - params->smoothing) * dloss;
}

static void run_softmax(const CpuLaunch *launch) { for_each_row(launch, 0, softmax_row); }
static void run_cross_entropy(const CpuLaunch *launch) { for_each_row(launch, 0, cross_entropy_row); }
static void run_cross_entropy_gradient(const CpuLaunch *launch) { for_each_row(launch, 1, cross_entropy_gradient_row); }

const CpuKernel KERNEL_FAMILY(softmax)[] = {
    {"Softmax", .run = run_softmax},
    {"CrossEntropy", .run = run_cross_entropy},
    {"CrossEntropyGradient", .run = run_cross_entropy_gradient},
    {0},
};
