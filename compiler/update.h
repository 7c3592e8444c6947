// compiler/update.h: the programs that end a step, over one rank's pieces of the weights.
#pragma once

#include "runtime/kernels/optimizer.h"
#include "runtime/program.h"

typedef struct UpdatePrograms {
    Executable executable;
    Program sum_squares; // sums of squares of the gradients
    Program apply;       // the optimizer; for LAMB, only its direction, and sums of squares of that and of the weights
    Program descend;     // LAMB's move
} UpdatePrograms;

// A run of one weight's elements, which starts on a block.
typedef struct UpdatePiece {
    const char *name;
    int64_t count;
    Address weight, gradient, states[2];
    UpdateParams params;
    // The part that this rank measures, and where its sums go.
    int64_t measured_first, measured_count;
    Address gradient_squares, weight_squares, direction_squares;
    Address rate; // LAMB's for this weight
} UpdatePiece;

// How many values of state the optimizer keeps for each weight.
int optimizer_state_count(const UpdateParams *params);
// SLOT_SETTINGS is to hold an UpdateSettings; the pieces' other slots are the caller's, below `slot_count`.
void compile_update(const UpdatePiece *pieces, int count, int slot_count, UpdatePrograms *programs);
