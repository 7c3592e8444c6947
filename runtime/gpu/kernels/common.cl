// What all the .cl files use.
//
// The host dispatches a function `void f(const Arguments a, LOCAL float *shared, operands...)`. `shared` is the group's
// own memory, of SHARED_FLOATS floats. A file may define that name, and GROUPS_AT_ONCE, which is how many groups the
// compiler must leave registers for on one multiprocessor.
#include "runtime/gpu/kernels/arguments.h"
#include "runtime/kernels/arithmetic.h"
#include "runtime/kernels/functions/basics.h"

// This thread's number in the whole dispatch.
FUNCTION long thread_number(void) { return GROUP * GROUP_THREADS + THREAD; }

FUNCTION long least(long a, long b) { return a < b ? a : b; }

// For n >= 0.
FUNCTION long divide(long n, Divisor d) { return (long)((high_product((uint64_t)n, d.multiplier) + n) >> d.shift); }

// Takes the last digit, in that base, off a number.
FUNCTION long take_digit(long *number, Divisor base) {
    long rest = divide(*number, base), digit = *number - rest * base.value;
    *number = rest;
    return digit;
}

// The last step of a chain or of a blocked sum.
FUNCTION float finish_sum(float sum) { return sum + 0.F; }

// What one wide load or store moves.
typedef struct Four {
    float at[4];
} Four;

FUNCTION Four four_of(float4 vector) {
    Four four = {{vector.x, vector.y, vector.z, vector.w}};
    return four;
}

FUNCTION float4 vector_of(Four four) {
    float4 vector = {four.at[0], four.at[1], four.at[2], four.at[3]};
    return vector;
}

FUNCTION bool is_wide(GLOBAL const float *x, long stride, long count) {
    return stride == 1 && count >= 4 && (uint64_t)x % sizeof(float4) == 0;
}

// Elements from number `count` on are 0, and are not read.
FUNCTION Four load_four(GLOBAL const float *x, long stride, long count) {
    if (is_wide(x, stride, count)) return four_of(*(GLOBAL const float4 *)x);
    Four four;
    UNROLL for (int i = 0; i < 4; i++) four.at[i] = i < count ? x[i * stride] : 0;
    return four;
}

FUNCTION void store_four(GLOBAL float *y, long stride, long count, Four four) {
    if (is_wide(y, stride, count)) {
        *(GLOBAL float4 *)y = vector_of(four);
        return;
    }
    UNROLL for (int i = 0; i < 4; i++) {
        if (i < count) y[i * stride] = four.at[i];
    }
}

// Where a matrix of a batch starts.
FUNCTION long matrix_offset(const BatchShape *batch, const MatrixStrides *strides, long index) {
    long offset = 0;
    UNROLL for (int axis = 0; axis < BATCH_AXES; axis++) {
        offset += take_digit(&index, batch->lengths[axis]) * strides->batch[axis];
    }
    return offset;
}

typedef struct Faults {
    GLOBAL FaultRecord *record;
    int node; // the host's number for the node that is running
} Faults;

FUNCTION Faults faults_of(GLOBAL FaultRecord *record, int node) {
    Faults faults = {record, node};
    return faults;
}

FUNCTION void report_fault(Faults faults, int kind, long value, long limit) {
    if (compare_and_swap(&faults.record->kind, (int)FAULT_NONE, kind) != FAULT_NONE) return;
    faults.record->node = faults.node;
    faults.record->value = value;
    faults.record->limit = limit;
}
