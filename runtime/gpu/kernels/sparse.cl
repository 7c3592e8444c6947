// "SumRows" and "RowSquares". Each thread has 32 floats of the group's memory, GROUP_THREADS apart, since registers
// cannot be indexed.
#include "runtime/kernels/sparse.h"

#define SHARED_FLOATS (32 * GROUP_THREADS)
#define OWN_FLOAT(i) shared[(i)*GROUP_THREADS + THREAD]

FUNCTION void sum_rows(const SparseArguments a, LOCAL float *shared, GLOBAL const float *values,
                       GLOBAL const RowTerm *terms, GLOBAL const long *starts, GLOBAL float *sums) {
    long row = thread_number(), column = take_digit(&row, a.width);
    if (row >= a.rows) return;
    int depth = 0;
    for (long t = starts[row]; t < starts[row + 1]; t++) {
        float top = values[terms[t].value * a.width.value + column];
        for (long merge = 0; merge < terms[t].merges; merge++) {
            depth--;
            top = OWN_FLOAT(depth) + top;
        }
        OWN_FLOAT(depth) = top;
        depth++;
    }
    sums[thread_number()] = depth > 0 ? finish_sum(OWN_FLOAT(0)) : 0;
}

// The squares of the listed elements from place `first` of the table, for one block of a blocked sum. No row before
// number `listed` reaches it.
FUNCTION float listed_squares(const SparseArguments *a, LOCAL float *shared, GLOBAL const float *sums,
                              GLOBAL const long *rows, long listed, long first) {
    const long width = a->width.value, end = first + SUM_BLOCK;
    for (int i = 0; i < SUM_PARTIALS; i++) OWN_FLOAT(i) = 0;
    for (; listed < a->rows && rows[listed] >= 0 && rows[listed] * width < end; listed++) {
        long start = rows[listed] * width;
        for (long place = start > first ? start : first; place < least(start + width, end); place++) {
            float x = sums[listed * width + place - start];
            OWN_FLOAT(place % SUM_PARTIALS) = fmaf(x, x, OWN_FLOAT(place % SUM_PARTIALS));
        }
    }
    for (int upper = SUM_PARTIALS / 2; upper > 0; upper /= 2)
        for (int i = 0; i < upper; i++) OWN_FLOAT(i) += OWN_FLOAT(i + upper);
    return OWN_FLOAT(0);
}

// `totals` is [rows, blocks]. A block of the norm belongs to the first listed row that touches it, and the rest are 0.
FUNCTION void row_block_squares(const SparseArguments a, LOCAL float *shared, GLOBAL const float *sums,
                                GLOBAL const long *rows, GLOBAL double *totals) {
    long listed = thread_number(), nth = take_digit(&listed, a.blocks);
    if (listed >= a.rows) return;
    long start = rows[listed] * a.width.value, first = (start / NORM_BLOCK + nth) * NORM_BLOCK;
    bool is_touched = rows[listed] >= 0 && first < start + a.width.value;
    bool is_earlier = listed > 0 && (rows[listed - 1] + 1) * a.width.value > first;
    double total = 0;
    if (is_touched && !is_earlier)
        for (long block = first; block < first + NORM_BLOCK; block += SUM_BLOCK)
            total += listed_squares(&a, shared, sums, rows, listed, block);
    totals[thread_number()] = total;
}

FUNCTION void add_in_order(const FlatArguments a, LOCAL float *shared, GLOBAL const double *terms, GLOBAL double *sum) {
    if (thread_number() > 0) return;
    double total = 0;
    for (long i = 0; i < a.count; i++) total += terms[i];
    *sum = total;
}
