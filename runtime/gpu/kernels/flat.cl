// Work on plain arrays, four floats to a thread.
#include "runtime/kernels/accumulate.h"

FUNCTION void fill(const FlatArguments a, LOCAL float *shared, GLOBAL float *y) {
    long first = 4 * thread_number();
    Four values = {{a.value, a.value, a.value, a.value}};
    store_four(y + first, 1, a.count - first, values);
}

// `count` is in bytes here, so that it serves any type.
FUNCTION void clear(const FlatArguments a, LOCAL float *shared, GLOBAL uint8_t *y) {
    long first = sizeof(Four) * thread_number(), end = least(first + sizeof(Four), a.count);
    Four zeros = {{0, 0, 0, 0}};
    if (end - first == sizeof(Four) && (uint64_t)y % sizeof(float) == 0)
        store_four((GLOBAL float *)(y + first), 1, 4, zeros);
    else
        for (long i = first; i < end; i++) y[i] = 0;
}

FUNCTION Four plus(Four sum, Four term) {
    UNROLL for (int i = 0; i < 4; i++) sum.at[i] += term.at[i];
    return sum;
}

FUNCTION void add(const FlatArguments a, LOCAL float *shared, GLOBAL float *sum, GLOBAL const float *term) {
    long first = 4 * thread_number(), left = a.count - first;
    store_four(sum + first, 1, left, plus(load_four(sum + first, 1, left), load_four(term + first, 1, left)));
}

FUNCTION void accumulate(const FlatArguments a, LOCAL float *shared, GLOBAL const float *gradient,
                         GLOBAL const long *accumulation, GLOBAL float *stack) {
    long first = 4 * thread_number(), left = a.count - first, stride = accumulation[ACCUMULATION_STRIDE];
    GLOBAL float *target = stack + accumulation[ACCUMULATION_TARGET] * stride + first;
    Four sum = load_four(gradient + first, 1, left);
    for (long buffer = accumulation[ACCUMULATION_COUNT] - 1; buffer >= 0; buffer--)
        sum = plus(sum, load_four(target + buffer * stride, 1, left));
    store_four(target, 1, left, sum);
}

FUNCTION void descend(const FlatArguments a, LOCAL float *shared, GLOBAL const float *rate,
                      GLOBAL const float *direction, GLOBAL float *weight) {
    long first = 4 * thread_number(), left = a.count - first;
    Four d = load_four(direction + first, 1, left), w = load_four(weight + first, 1, left);
    UNROLL for (int i = 0; i < 4; i++) w.at[i] = fmaf(d.at[i], -*rate, w.at[i]);
    store_four(weight + first, 1, left, w);
}
