#include "compiler/ops/cells.h"

#include "compiler/ops/shared_weight.h"

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };
enum { OF_GATES, OF_CANDIDATE, OF_MEMORY }; // the activations that ONNX calls f, g and h

static Tensor *gate(Builder *b, const Cell *cell, Tensor *gates, int index) {
    return emit_slice(b, gates, gates->shape.rank - 1, index * cell->size, cell->size, 1);
}

void cell_set_weights(Builder *b, Cell *cell, Tensor *recurrent, Tensor *biases) {
    int64_t width = tensor_dim(recurrent, 0), before_candidate = GRU_CANDIDATE * cell->size;
    if (cell->kind == CELL_GRU && !cell->linear_before_reset) {
        cell->candidate_recurrent =
            emit_shared_transpose(b, emit_slice(b, recurrent, 0, before_candidate, cell->size, 1));
        recurrent = emit_slice(b, recurrent, 0, 0, before_candidate, 1);
    }
    cell->recurrent = emit_shared_transpose(b, recurrent);
    if (!biases) return;
    Tensor *recurrent_bias = emit_slice(b, biases, 0, width, width, 1);
    if (cell->kind == CELL_GRU && cell->linear_before_reset) {
        cell->candidate_bias = gate(b, cell, recurrent_bias, GRU_CANDIDATE);
        recurrent_bias = emit_place(b, emit_slice(b, recurrent_bias, 0, 0, before_candidate, 1), 0, width, 0, 1);
    }
    cell->input_bias = MAP(b, ADD, emit_slice(b, biases, 0, 0, width, 1), recurrent_bias);
}

static Tensor *activated(Builder *b, const Cell *cell, int which, Tensor *x) {
    const Activation *activation = &cell->activations[which];
    if (which != OF_MEMORY) x = emit_clamp(b, x, cell->clip[0], cell->clip[1]);
    return activation->emit(b, x, activation->settings);
}

static CellState gru_step(Builder *b, const Cell *cell, Tensor *input, Tensor *hidden) {
    Tensor *product = emit_matmul(b, hidden, cell->recurrent), *gates[GRU_CANDIDATE], *recalled;
    for (int i = 0; i < GRU_CANDIDATE; i++)
        gates[i] = activated(b, cell, OF_GATES, MAP(b, ADD, gate(b, cell, input, i), gate(b, cell, product, i)));
    if (cell->linear_before_reset) {
        recalled = gate(b, cell, product, GRU_CANDIDATE);
        if (cell->candidate_bias) recalled = MAP(b, ADD, recalled, cell->candidate_bias);
        recalled = MAP(b, MUL, gates[GRU_RESET], recalled);
    } else {
        recalled = emit_matmul(b, MAP(b, MUL, gates[GRU_RESET], hidden), cell->candidate_recurrent);
    }
    Tensor *candidate = activated(b, cell, OF_CANDIDATE, MAP(b, ADD, gate(b, cell, input, GRU_CANDIDATE), recalled));
    return (CellState){{MAP(b, ADD, candidate, MAP(b, MUL, gates[GRU_UPDATE], MAP(b, SUB, hidden, candidate)))}};
}

static Tensor *lstm_gate(Builder *b, const Cell *cell, Tensor *gates, int index, Tensor *memory) {
    Tensor *x = gate(b, cell, gates, index);
    if (cell->peepholes) x = MAP(b, ADD, x, MAP(b, MUL, memory, gate(b, cell, cell->peepholes, index)));
    return activated(b, cell, OF_GATES, x);
}

static CellState lstm_step(Builder *b, const Cell *cell, Tensor *gates, Tensor *memory) {
    Tensor *taken = lstm_gate(b, cell, gates, LSTM_INPUT, memory);
    Tensor *kept =
        cell->couples_gates ? MAP(b, SUB, emit_float(b, 1), taken) : lstm_gate(b, cell, gates, LSTM_FORGET, memory);
    Tensor *candidate = activated(b, cell, OF_CANDIDATE, gate(b, cell, gates, LSTM_CANDIDATE));
    memory = MAP(b, ADD, MAP(b, MUL, kept, memory), MAP(b, MUL, taken, candidate));
    Tensor *shown = lstm_gate(b, cell, gates, LSTM_OUTPUT, memory);
    return (CellState){{MAP(b, MUL, shown, activated(b, cell, OF_MEMORY, memory)), memory}};
}

CellState cell_step(Builder *b, const Cell *cell, Tensor *input, CellState state) {
    if (cell->kind == CELL_GRU) return gru_step(b, cell, input, state.parts[0]);
    Tensor *gates = MAP(b, ADD, emit_matmul(b, state.parts[0], cell->recurrent), input);
    if (cell->kind == CELL_LSTM) return lstm_step(b, cell, gates, state.parts[1]);
    return (CellState){{activated(b, cell, OF_GATES, gates)}};
}
