// compiler/ops/cells.h: one time step of an RNN, a GRU or an LSTM, in one direction.
#pragma once

#include "compiler/ops/activations.h"

typedef enum CellKind { CELL_RNN, CELL_GRU, CELL_LSTM } CellKind;
enum { CELL_MAX_ACTIVATIONS = 3, CELL_MAX_STATES = 2 };

// Each part is [batch, size]: the hidden state, and then an LSTM's memory.
typedef struct CellState {
    Tensor *parts[CELL_MAX_STATES];
} CellState;

// The gates lie side by side, `size` entries each, in ONNX's order.
typedef struct Cell {
    CellKind kind;
    int64_t size;
    Activation activations[CELL_MAX_ACTIVATIONS];
    Tensor *clip[2];          // the bounds of every gate's input, or NULL
    Tensor *peepholes;        // of an LSTM, or NULL
    bool couples_gates;       // an LSTM forgets as much as it takes in
    bool linear_before_reset; // a GRU resets after the recurrent product

    // Set by cell_set_weights.
    Tensor *recurrent;           // [size, gates * size]
    Tensor *candidate_recurrent; // the last gate's, in a GRU that resets before the product
    Tensor *candidate_bias;      // the last gate's recurrent bias, in a GRU that resets after it; or NULL
    Tensor *input_bias;          // the rest of both biases, or NULL
} Cell;

// Takes one direction of ONNX's R, and of its B or NULL.
void cell_set_weights(Builder *b, Cell *cell, Tensor *recurrent, Tensor *biases);
// `input` is the step's x times the input weights, plus input_bias.
CellState cell_step(Builder *b, const Cell *cell, Tensor *input, CellState state);
