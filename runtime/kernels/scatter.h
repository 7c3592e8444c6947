// runtime/kernels/scatter.h: writing rows into a copy of a table.
#pragma once

typedef enum ScatterKind { SCATTER_REPLACE, SCATTER_ADD, SCATTER_MULTIPLY, SCATTER_MAX, SCATTER_MIN } ScatterKind;

// "Scatter": (table [size, inner], rows [count], updates [count, inner]) -> the table with each update applied to its
// row, in order. Row-major, on float32 or int64. The rows are already checked, and not negative.
typedef struct ScatterParams {
    ScatterKind kind;
} ScatterParams;
