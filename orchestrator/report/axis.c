#include "orchestrator/report/axis.h"

#include <math.h>

#include "base/elementary.h"

static const double TINY = 1e-100, NARROWEST = 1e-3;

// 1, 2 or 5 times a power of ten, which cuts the range into at most six parts.
static double round_spacing(double range) {
    double power = elementary_power_of_ten(range / 6), needed = range / 6 / power;
    return power * (needed <= 1 ? 1 : needed <= 2 ? 2 : needed <= 5 ? 5 : 10);
}

static void add_tick(Axis *axis, double value) {
    if (axis->tick_count < MOST_TICKS) axis->ticks[axis->tick_count++] = value;
}

static Axis spanning_its_ticks(Axis axis) {
    axis.low = axis.ticks[0];
    axis.high = axis.ticks[axis.tick_count - 1];
    return axis;
}

static Axis evenly_spaced(double low, double high) {
    Axis axis = {0};
    double spacing = round_spacing(high - low);
    int64_t first = (int64_t)floor(low / spacing), last = (int64_t)ceil(high / spacing);
    for (int64_t i = first; i <= last; i++) add_tick(&axis, (double)i * spacing);
    return spanning_its_ticks(axis);
}

// ..., 0.5, 1, 2, 5, 10, ...
static Axis ones_twos_and_fives(double low, double high) {
    static const double digits[] = {1, 2, 5};
    Axis axis = {0};
    int first_exponent = (int)floor(elementary_log10(low)) - 1;
    for (int i = 0;; i++) {
        double value = digits[i % 3] * elementary_power(10, first_exponent + i / 3);
        if (value <= low) axis.tick_count = 0; // a nearer start
        add_tick(&axis, value);
        if (value >= high) return spanning_its_ticks(axis);
    }
}

static Axis powers_of_ten(double low, double high) {
    int first = (int)floor(elementary_log10(low)), last = (int)ceil(elementary_log10(high));
    int spacing = (int)lround(fmax(round_spacing(last - first), 1));
    Axis axis = {elementary_power(10, first), elementary_power(10, last)};
    for (int exponent = first; exponent <= last; exponent++)
        if (exponent % spacing == 0) add_tick(&axis, elementary_power(10, exponent));
    return axis;
}

Axis axis_of_steps(int64_t last_step) {
    Axis axis = {0, (double)last_step};
    int64_t spacing = llround(fmax(round_spacing((double)last_step), 1));
    for (int64_t step = 0; step <= last_step; step += spacing) add_tick(&axis, (double)step);
    return axis;
}

Axis axis_linear(double low, double high) {
    bool is_flat = high - low <= NARROWEST * fabs(high) + TINY;
    if (!is_flat) return evenly_spaced(low, high);
    // A flat line is drawn against zero.
    return evenly_spaced(fmin(low, 0), high > TINY ? high : low < -TINY ? 0 : 1);
}

Axis axis_logarithmic(double low, double high) {
    low = fmax(low, TINY);
    high = fmax(high, TINY);
    if (high - low <= NARROWEST * high) {
        low /= 2;
        high *= 2;
    }
    double ratio = high / low;
    Axis axis = ratio < 3     ? evenly_spaced(low, high)
                : ratio < 300 ? ones_twos_and_fives(low, high)
                              : powers_of_ten(low, high);
    axis.is_logarithmic = true;
    return axis;
}

double axis_fraction(const Axis *axis, double value) {
    value = fmin(fmax(value, axis->low), axis->high);
    if (axis->is_logarithmic) return elementary_log10(value / axis->low) / elementary_log10(axis->high / axis->low);
    return (value - axis->low) / (axis->high - axis->low);
}
