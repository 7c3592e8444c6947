// orchestrator/report/series.h: a number by step, in bounded memory however long the run is.
#pragma once

#include <stdint.h>

enum { SERIES_POINTS = 512 };

// Consecutive values. Their extremes are kept, so that one bad step in a million still shows.
typedef struct SeriesPoint {
    int64_t count;
    double step, mean, lowest, highest;
} SeriesPoint;

typedef struct StepValue {
    int64_t step;
    double value;
} StepValue;

// Starts as {0}.
typedef struct Series {
    SeriesPoint points[SERIES_POINTS];
    int count, halvings; // a full point stands for 2^halvings values
    StepValue first, last, lowest, highest;
    double least_positive; // 0 if there is none
    int64_t not_positive;  // how many values a log scale cannot show
} Series;

void series_add(Series *series, StepValue next);
