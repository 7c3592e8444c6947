#include "orchestrator/report/series.h"

#include <math.h>

static SeriesPoint merged(SeriesPoint a, SeriesPoint b) {
    double share = (double)b.count / (double)(a.count + b.count);
    return (SeriesPoint){a.count + b.count, a.step + share * (b.step - a.step), a.mean + share * (b.mean - a.mean),
                         fmin(a.lowest, b.lowest), fmax(a.highest, b.highest)};
}

static void halve(Series *series) {
    series->count /= 2;
    series->halvings++;
    for (int i = 0; i < series->count; i++)
        series->points[i] = merged(series->points[2 * i], series->points[2 * i + 1]);
}

void series_add(Series *series, StepValue next) {
    if (!series->count) series->first = series->lowest = series->highest = next;
    if (next.value < series->lowest.value) series->lowest = next;
    if (next.value > series->highest.value) series->highest = next;
    series->last = next;
    if (next.value <= 0)
        series->not_positive++;
    else if (series->least_positive == 0 || next.value < series->least_positive)
        series->least_positive = next.value;
    SeriesPoint point = {1, (double)next.step, next.value, next.value, next.value};
    if (series->count && series->points[series->count - 1].count < (int64_t)1 << series->halvings) {
        series->points[series->count - 1] = merged(series->points[series->count - 1], point);
        return;
    }
    if (series->count == SERIES_POINTS) halve(series);
    series->points[series->count++] = point;
}
