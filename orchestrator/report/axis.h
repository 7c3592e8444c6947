// orchestrator/report/axis.h: a chart's axis: the values that it spans, and the round ones among them that it labels.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_TICKS = 16 };

typedef struct Axis {
    double low, high;
    bool is_logarithmic;
    double ticks[MOST_TICKS];
    int tick_count;
} Axis;

Axis axis_of_steps(int64_t last_step);
// Both widen the range to round values. The logarithmic one needs `low` above 0.
Axis axis_linear(double low, double high);
Axis axis_logarithmic(double low, double high);
// From 0 at the low end to 1 at the high end. A value beyond an end is put at that end.
double axis_fraction(const Axis *axis, double value);
