// orchestrator/report/metrics_line.h: the numbers in one line of metrics.jsonl.
#pragma once

#include "base/arena.h"

typedef struct MetricsField {
    const char *name; // not terminated
    size_t name_length;
    double value; // NaN for null, and for whatever else is no number
} MetricsField;

// Starts as {0}, and serves for line after line.
typedef struct MetricsLine {
    Arena arena;
    LIST(MetricsField) fields;
    struct json_t *tree;
} MetricsLine;

// False unless the text is a JSON object. The fields last until the next call, and may point into the text.
bool metrics_line_parse(MetricsLine *line, const char *text);
// NaN where the field is absent.
double metrics_line_value(const MetricsLine *line, const char *name);
void metrics_line_free(MetricsLine *line);
