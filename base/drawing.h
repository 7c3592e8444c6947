// base/drawing.h: tensors that are stored nowhere, since each element follows from a key and its place.
#pragma once

#include <stdint.h>

typedef enum Distribution { DISTRIBUTION_NORMAL, DISTRIBUTION_UNIFORM, DISTRIBUTION_CONSTANT } Distribution;

typedef struct Drawing {
    Distribution distribution; // around 0
    double scale;              // the deviation, the bound or the value
    uint64_t key;
} Drawing;

// Elements [first, first + count). They are the same on every machine, and stored runs depend on that.
void drawing_read(const Drawing *drawing, int64_t first, int64_t count, float *values);
