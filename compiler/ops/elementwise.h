// compiler/ops/elementwise.h: the one elementwise primitive, for passes that look inside it.
#pragma once

#include "compiler/ops/emit.h"

// One operation as emitted, and more after fusion.
typedef struct Formula {
    MapParams map;
    uint8_t dtypes[MAP_MAX_OUTPUTS];
} Formula;

extern const Op op_map;

// The node that computes the tensor with that one operation, or NULL.
const Node *map_behind(const Tensor *tensor, MapCode code);
// Whether the node computes on int64, and so cannot be fused.
bool map_is_integer(const Node *node);
