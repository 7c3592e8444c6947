// runtime/kernels/lookup.h: indexing along one axis of row-major operands. Negative indices count from the end.
// An index outside the axis is a fault. It gathers zeros, and its update is left out.
#pragma once

#include <stdint.h>

// "Gather": copies the table's entries at the indices.
enum {
    GATHER_TABLE,   // [outer, size, inner]
    GATHER_INDICES, // int64, of any shape
    GATHER_RESULT,  // output: [outer, indices..., inner]
};

// "ScatterAdd", its gradient: each entry starts from +0, and adds the updates that name it one after another, in
// float32 and in the order of the indices.
enum {
    SCATTER_ADD_UPDATES, // [outer, indices..., inner]
    SCATTER_ADD_INDICES,
    SCATTER_ADD_TABLE, // output: [outer, size, inner]
};

typedef struct LookupParams {
    int64_t axis, size; // the table's indexed axis, and its length
} LookupParams;
