// orchestrator/train/cut_squares.h: the sums of squares, block by block, of arrays that are cut among shards.
//
// A block of a norm is consecutive elements of the whole weight, which no shard has. So they are dealt anew for it.
#pragma once

#include "orchestrator/train/pieces.h"

typedef struct CutSquares {
    const Pieces *pieces;
    Mirror chunk, sums;
    void *kernel;    // prepared
    double *results; // while it runs
} CutSquares;

Error *cut_squares_open(CutSquares *squares, const Pieces *pieces);
// Collective over the weight's home stage. `sums` is by the weight's block, and each rank fills in some.
void cut_squares_find(CutSquares *squares, int parameter, DevicePointer array, double *sums);
