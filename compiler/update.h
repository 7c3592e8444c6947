// compiler/update.h: the programs that end a step, over one rank's pieces of the weights.
#pragma once

#include "runtime/kernels/optimizer.h"
#include "runtime/program.h"

// Most optimizers need only the first two. LAMB and Muon find a direction there, whose norm the host then needs.
typedef struct UpdatePrograms {
    Executable executable;
    Program sum_squares;   // of the gradients
    Program apply;         // the optimizer; for a direction, also the sums of its squares and, for LAMB, the weights'
    Program orthogonalize; // Muon's directions, as whole matrices
    Program descend;       // moves the weights along the directions
    Program average;       // moves the averages toward the weights
} UpdatePrograms;

// Consecutive elements of one weight, which start on a block.
typedef struct UpdatePiece {
    const char *name;
    int64_t count;
    Address weight, gradient, states[2];
    Address settings; // an UpdateSettings
    UpdateParams params;
    // The part whose squares this rank sums, and where the sums go.
    int64_t measured_first, measured_count;
    Address gradient_squares, weight_squares, direction_squares;
    Address rate; // of a direction
} UpdatePiece;

// A row-major matrix that is to be divided by its norm, and brought near to an orthogonal one, in place.
typedef struct MuonMatrix {
    const char *name;
    int64_t rows, columns;
    Address values, norm;
    Address scratch; // of muon_scratch_floats
} MuonMatrix;

// average += share * (weight - average)
typedef struct AveragedPiece {
    const char *name;
    int64_t count;
    Address weight, average;
    Address share; // one float
} AveragedPiece;

// A table whose gradient is a list of rows. See runtime/kernels/sparse.h for the operands.
typedef struct SparsePiece {
    const char *name;
    int64_t table_rows, width, most_rows;
    Address values, terms, starts, rows, sums, squares, weight, state, settings;
    UpdateParams params;
} SparsePiece;

// How many values of state the optimizer keeps for each weight.
int optimizer_state_count(const UpdateParams *params);
static inline bool optimizer_finds_direction(OptimizerKind kind) {
    return kind == OPTIMIZER_LAMB || kind == OPTIMIZER_MUON;
}
int64_t muon_scratch_floats(int64_t rows, int64_t columns);

// All slots but SLOT_CONSTANTS are the caller's, below `slot_count`.
void update_begin(UpdatePrograms *programs, int slot_count);
void update_add_piece(UpdatePrograms *programs, const UpdatePiece *piece);
// Its sums are made in `sum_squares`, too.
void update_add_table(UpdatePrograms *programs, const SparsePiece *piece);
void update_add_matrix(UpdatePrograms *programs, const MuonMatrix *matrix);
void update_add_average(UpdatePrograms *programs, const AveragedPiece *piece);
