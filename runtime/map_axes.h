// runtime/map_axes.h: what every device works out before it walks through elementwise operands.
#pragma once

#include "runtime/kernels/map.h"
#include "runtime/program.h"

enum { MAP_MAX_OPERANDS = MAP_MAX_INPUTS + MAP_MAX_OUTPUTS };

typedef struct MapAxis {
    int64_t length, strides[MAP_MAX_OPERANDS]; // by operand
} MapAxis;

// Lists the axes of views[output] from the innermost in memory, and returns their number. It drops those of length 1,
// and joins neighbours where every operand allows it. `axes` has room for MAX_RANK.
int map_find_axes(const View *views, int count, int output, MapAxis *axes);

// Where "Assemble" puts one of its inputs.
typedef struct PiecePlace {
    View view;
    int64_t offset; // into the output, in bytes
} PiecePlace;

// `views` are its `pieces` inputs, and then its output.
PiecePlace assemble_place(const AssembleParams *params, const View *views, int pieces, int piece);
bool assemble_leaves_gaps(const AssembleParams *params, const View *views, int pieces);
