// runtime/cpu/kernels/indirect.h: a matrix product whose a is read where it lies in an image, through tables.
//
// Convolution is the product of a matrix of patches and one of weights. The patches need not be copied out: element
// (row, k) lies at a place that depends on the row, plus one that depends on k. For y, a row is a pixel and k is a tap
// and a channel. For dw, it is the other way round. The tile of sums in registers is that of gemm.h.
#pragma once

#include "runtime/cpu/kernels/gemm.h"

#define indirect_product FOR_THIS_SET(indirect_product)

// Consecutive terms of a sum, which lie at even steps in a and in b.
typedef struct Run {
    int64_t a, b; // where the first is
    int64_t terms;
} Run;

// Groups of a few channels would leave most of a vector idle, so they share vectors. Then each `group_width` columns of
// c have an a of their own, which lies that many floats after the one before. A run then either steps through whole
// groups, one float at a time, or has steps that are whole groups.
enum { ONE_GROUP = 0, DEPTHWISE = 1, NARROW_GROUP = 4, WIDER_GROUP = 8 };

// Each element of c is one chain over the terms of all the runs. All places are counted in floats.
typedef struct IndirectProduct {
    int64_t rows, columns;
    const float *a, *b;
    float *c;
    const int64_t *a_rows, *c_rows; // where each row starts
    const Run *runs;
    int64_t run_count;
    int64_t a_step, b_step; // from one term of a run to the next
    int64_t panel_stride;   // in b, from TILE_COLUMNS columns to the next; for ONE_GROUP, b is padded to whole vectors
    int64_t group_width;    // a row that starts inside a group reads as far past the last group
    bool adds;              // each finished chain is added to c
} IndirectProduct;

void indirect_product(const IndirectProduct *product);
