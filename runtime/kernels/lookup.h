// runtime/kernels/lookup.h: indexing along one axis of row-major operands. Negative indices count from the end.
#pragma once

#include <stdint.h>

// "Gather": picks the table's entries at the indices.
enum {
    GATHER_TABLE,   // [outer, size, inner]
    GATHER_INDICES, // int64, of any shape
    GATHER_RESULT,  // output: [outer, indices..., inner]
};

// "ScatterAdd", its gradient: starts from zeros, and adds each update to the entry at its index, in order.
enum {
    SCATTER_ADD_UPDATES, // [outer, indices..., inner]
    SCATTER_ADD_INDICES,
    SCATTER_ADD_TABLE, // output: [outer, size, inner]
};

typedef struct LookupParams {
    int64_t axis, size; // the table's indexed axis, and its length
} LookupParams;
