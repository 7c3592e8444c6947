// runtime/reference/reference.h: the reference kernels, which say in plain scalar loops what runtime/kernels/ says in
// words. Every fast kernel must give their bits.
//
// They share no code with runtime/cpu/kernels/, and use one thread. They run on the host's device, in place of an
// instruction set, so they get its memory and its treatment of denormal numbers.
#pragma once

#include <math.h>

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/arithmetic.h"
#include "runtime/kernels/optimizer.h"

// clang-format off
#define REFERENCE_FAMILIES(X) \
    X(accumulate) \
    X(attention) \
    X(conv) \
    X(indexing) \
    X(map) \
    X(optimizer) \
    X(ordering) \
    X(pooling) \
    X(product) \
    X(random) \
    X(reduce) \
    X(rows) \
    X(sparse)
// clang-format on

#define DECLARE_REFERENCE_FAMILY(name) extern const CpuKernel reference_##name##_kernels[];
REFERENCE_FAMILIES(DECLARE_REFERENCE_FAMILY)
#undef DECLARE_REFERENCE_FAMILY

// Where element number `index` lies, in elements from the first. Elements are numbered in row-major order.
static inline int64_t element_offset(const View *view, int64_t index) {
    int64_t offset = 0;
    for (int64_t axis = view->shape.rank - 1; axis >= 0; axis--) {
        offset += index % view->shape.dims[axis] * view->strides[axis];
        index /= view->shape.dims[axis];
    }
    return offset;
}

// The last step of a chain, or of a blocked sum.
static inline float finish_sum(float sum) { return sum + 0.F; }

// The chain of `count` products, whose factors lie those strides apart.
float chain_of_products(const float *a, int64_t a_stride, const float *b, int64_t b_stride, int64_t count);

// The largest of a row, leaving out NaN.
float largest_of(const float *x, int64_t count);

// A blocked sum that is under way. Starts as {0}.
typedef struct BlockedSum {
    float partials[SUM_PARTIALS];
    double earlier_blocks;
    int64_t terms;
} BlockedSum;

void blocked_sum_add(BlockedSum *sum, float term);
void blocked_sum_add_product(BlockedSum *sum, float a, float b);
float blocked_sum_result(BlockedSum *sum);
// The same before it is rounded to float32.
double blocked_sum_unrounded(BlockedSum *sum);

// "Update" on one element, with the states m and v.
void reference_update(const UpdateParams *params, const UpdateSettings *settings, float *gradient, float *w, float *m,
                      float *v);
