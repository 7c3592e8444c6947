// orchestrator/report/chart.h: series as an SVG line chart. The page's style sheet colours it.
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "orchestrator/report/series.h"

// A series that has a point.
typedef struct ChartLine {
    const Series *series;
    const char *name; // plain text
    int style;        // which chooses colour and dashes
    StepValue best;   // gets a ring, unless its value is NaN
} ChartLine;

typedef struct Chart {
    LIST(ChartLine) lines;
    int64_t last_step;
    int64_t best_step; // gets an upright line, unless it is 0
    bool has_bands;    // round a line of means, for the extremes
} Chart;

typedef enum Scale { SCALE_LINEAR, SCALE_LOG } Scale;

typedef struct ChartRange {
    double lowest, highest;
    double least_positive; // infinite if there is none
    int64_t not_positive;
} ChartRange;

ChartRange chart_range(const Chart *chart);
// A log scale needs a value above 0. Where values are 0 or below, it breaks the line and marks the chart's floor.
void chart_draw(Text *svg, const Chart *chart, Scale scale);
// A short piece of line in that style, for a legend.
void chart_draw_key(Text *svg, int style);
