// base/cut.h: how a tensor is divided among shards, which are the ranks that compute one operator together.
//
// A CUT runs along one axis. The axis is one or more PERIODS long, and each period is dealt to the shards in whole
// UNITS. Here the fused weights of three attention heads' queries, keys and values are cut between two shards. A period
// is one of the three matrices, and a unit one head:
//
//     axis     | q0 q0 q1 q1 q2 q2 | k0 k0 k1 k1 k2 k2 | v0 v0 v1 v1 v2 v2 |
//     shard      0  0  0  0  1  1    0  0  0  0  1  1    0  0  0  0  1  1
//
// A shard's PART is its entries, in their order, as a tensor of its own. No part is empty, and shard 0's is the
// largest.
#pragma once

#include "base/memory.h"
#include "base/shape.h"

// {0} is no cut: every shard has the whole tensor.
typedef struct Cut {
    int axis, shards;
    int64_t period, unit; // in entries of the axis; a period's last unit may be short
} Cut;

static inline bool cut_is_whole(Cut cut) { return cut.shards == 0; }
static inline Cut cut_on_axis(Cut cut, int64_t axis) {
    cut.axis = (int)axis;
    return cut;
}

// Of one period, in units of the first of `units` that leaves the shards even enough. The list ends with 1. There is no
// cut if the length is less than the number of shards.
Cut cut_evenly(int64_t axis, int64_t period, int shards, const int64_t *units);
// Whether the two give every shard the same entries.
bool cut_equal(Cut a, Cut b);
// The same cut of the same elements under another shape. False where no one axis has it.
bool cut_reshape(Cut cut, Shape from, Shape to, Cut *result);

// In each period, `count` entries from number `first` on.
typedef struct Stripes {
    int64_t period, first, count;
} Stripes;

// A shard's entries along the cut's axis.
Stripes cut_entries(Cut cut, int shard);
// Its elements, counted through the whole row-major tensor. These two take any cut.
Stripes cut_elements(Cut cut, Shape shape, int shard);
Shape cut_shape(Cut cut, Shape shape, int shard);

// How many of the part's elements come before that element of the whole. So a span of the whole is a span of each part.
static inline int64_t stripes_before(Stripes stripes, int64_t element) {
    return element / stripes.period * stripes.count +
           min64(max64(element % stripes.period - stripes.first, 0), stripes.count);
}
// Where an element of the part lies in the whole.
static inline int64_t stripes_place(Stripes stripes, int64_t element) {
    return element / stripes.count * stripes.period + stripes.first + element % stripes.count;
}

// These copy a span of the part's floats. `part` points at the span's first, and `whole` at element `whole_first`.
void stripes_spread(Stripes stripes, Span span, const float *part, float *whole, int64_t whole_first);
void stripes_pick(Stripes stripes, Span span, float *part, const float *whole, int64_t whole_first);
