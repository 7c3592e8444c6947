// Pooling, with a thread for each element of the result.
#include "runtime/gpu/kernels/window.cl"

FUNCTION void pool(const PoolArguments a, LOCAL float *shared, GLOBAL const float *x, GLOBAL float *y,
                   GLOBAL float *winners) {
    long own = thread_number(), pixel = own, channel = take_digit(&pixel, a.channels), winner = -1;
    if (own >= a.count) return;
    float sum = 0, largest = -INFINITY;
    for (long tap = 0; tap < a.window.taps; tap++) {
        long input = input_under(&a.window, pixel, tap);
        if (input == NO_PIXEL) continue;
        float value = x[input * a.channels.value + channel];
        sum += value;
        if (winner < 0 || value > largest || value != value) {
            largest = value;
            winner = tap;
        }
    }
    y[own] = a.has_winners ? largest : sum;
    if (a.has_winners) winners[own] = (float)winner;
}

// Falling taps meet the pixels of dy in rising order.
FUNCTION void pool_gradient(const PoolArguments a, LOCAL float *shared, GLOBAL const float *dy,
                            GLOBAL const float *winners, GLOBAL float *dx) {
    long own = thread_number(), pixel = own, channel = take_digit(&pixel, a.channels);
    if (own >= a.count) return;
    float sum = 0;
    for (long tap = a.window.taps - 1; tap >= 0; tap--) {
        long output = output_over(&a.window, pixel, tap), at = output * a.channels.value + channel;
        if (output != NO_PIXEL) sum += !a.has_winners || winners[at] == (float)tap ? dy[at] : 0;
    }
    dx[own] = sum;
}
