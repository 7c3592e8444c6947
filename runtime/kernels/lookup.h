// runtime/kernels/lookup.h: indexing along one axis of row-major operands. Negative indices count from the end.
#pragma once

#include <stdint.h>

// "Gather": (table [outer, size, inner], indices) -> [outer, indices..., inner]
// "ScatterAdd": (updates [outer, indices..., inner], indices) -> [outer, size, inner], zero plus the updates in order
typedef struct LookupParams {
    int64_t axis, size;
} LookupParams;
