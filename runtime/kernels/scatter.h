// runtime/kernels/scatter.h: writing rows into a copy of a table.
#pragma once

typedef enum ScatterKind { SCATTER_REPLACE, SCATTER_ADD, SCATTER_MULTIPLY, SCATTER_MAX, SCATTER_MIN } ScatterKind;

// "Scatter": the table, with each update applied to its row in order. Row-major, on float32 or int64.
// An update is the operation of that name in map.h, with the old value for a and the update for b.
enum {
    SCATTER_TABLE,   // [size, inner]
    SCATTER_ROWS,    // int64 [count], already checked to be from 0 to size - 1
    SCATTER_UPDATES, // [count, inner]
    SCATTER_RESULT,  // output: [size, inner]
};

typedef struct ScatterParams {
    ScatterKind kind;
} ScatterParams;
