// RNN, GRU and LSTM, unrolled over time.
#include <inttypes.h>

#include "compiler/ops/cells.h"
#include "compiler/ops/families.h"

enum { SEQUENCE, INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, LENGTHS, FIRST_STATE, PEEPHOLES = 7 }; // the inputs
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { MOST_STEPS = 1 << 13 };

static const struct {
    int gates, states, activation_count;
    const char *activations[CELL_MAX_ACTIVATIONS];
} kinds[] = {
    [CELL_RNN] = {1, 1, 1, {"Tanh"}},
    [CELL_GRU] = {3, 1, 2, {"Sigmoid", "Tanh"}},
    [CELL_LSTM] = {4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

typedef struct Layer {
    const OnnxNode *node;
    CellKind kind;
    int direction, directions;
    bool batch_first;
    int64_t steps, batch, size;
    Tensor *x;     // [steps * batch, features]
    Tensor *valid; // [steps, batch, 1]: whether a step is within its sequence. NULL if all are.
    size_t settings_used[ACTIVATION_MAX_SETTINGS];
} Layer;

// An optional input, or NULL.
static Tensor *input_shaped(Builder *b, const Layer *layer, int index, const char *name, Shape shape) {
    Tensor *input = onnx_optional(layer->node, index);
    REQUIRE(b, !input || shape_equal(input->shape, shape), "its %s is %s where %s is needed", name,
            shape_text(input->shape).chars, shape_text(shape).chars);
    return input;
}

// One direction's share of an optional input whose first axis counts the directions, or NULL.
static Tensor *weights_of(Builder *b, const Layer *layer, int direction, int index, const char *name, Shape shape) {
    Tensor *all = input_shaped(b, layer, index, name, shape_insert(shape, 0, layer->directions));
    return all ? emit_pick(b, all, 0, direction) : NULL;
}

// Padding is zeroed, so that whatever it holds cannot reach a gradient.
static Tensor *mask_padding(Builder *b, Layer *layer, Tensor *x) {
    Tensor *lengths = input_shaped(b, layer, LENGTHS, "sequence_lens", SHAPE(layer->batch));
    if (!lengths) return x;
    layer->valid = MAP(b, LESS, emit_iota(b, layer->steps, 0, 3), emit_unsqueeze(b, lengths, 1));
    return MAP(b, WHERE, layer->valid, x, emit_float(b, 0));
}

static Layer read_layer(Builder *b, const OnnxNode *node) {
    Tensor *x = onnx_input(node, SEQUENCE), *w = onnx_input(node, INPUT_WEIGHTS);
    Tensor *r = onnx_input(node, RECURRENT_WEIGHTS);
    REQUIRE(b, x->shape.rank == 3 && w->shape.rank == 3 && r->shape.rank == 3,
            "its X, W and R need 3 dimensions each, not %s, %s and %s", shape_text(x->shape).chars,
            shape_text(w->shape).chars, shape_text(r->shape).chars);
    Layer layer = {node, node->op->variant, .batch_first = onnx_int(node, "layout", 0), .size = tensor_dim(r, 2)};
    REQUIRE(b, onnx_int(node, "hidden_size", layer.size) == layer.size, "its hidden_size is %" PRId64 ", and R is %s",
            onnx_int(node, "hidden_size", 0), shape_text(r->shape).chars);
    onnx_ignore(node, "output_sequence"); // before opset 7, it said whether the first output may be left out
    layer.direction = onnx_choice(node, "direction", (const char *[]){"forward", "reverse", "bidirectional", NULL});
    layer.directions = layer.direction == BIDIRECTIONAL ? 2 : 1;
    if (layer.batch_first) x = emit_swap_axes(b, x, 0, 1);
    layer.steps = tensor_dim(x, 0);
    layer.batch = tensor_dim(x, 1);
    REQUIRE(b, layer.steps >= 1 && layer.steps <= MOST_STEPS,
            "its sequences have %" PRId64 " steps; tutti unrolls 1 to %d", layer.steps, MOST_STEPS);
    layer.x = emit_reshape(b, mask_padding(b, &layer, x), SHAPE(layer.steps * layer.batch, tensor_dim(x, 2)));
    return layer;
}

// The listed alphas and betas go, in order, to the activations that take one.
static Activation read_activation(Builder *b, Layer *layer, int direction, int index) {
    static const char *const lists[ACTIVATION_MAX_SETTINGS] = {"activation_alpha", "activation_beta"};
    for (int i = 0; i < ACTIVATION_MAX_SETTINGS; i++) onnx_ignore(layer->node, lists[i]); // where none takes one
    const Onnx__AttributeProto *names = onnx_attribute_of(layer->node, "activations", ONNX_ATTRIBUTE_STRINGS);
    if (!names || !names->n_strings) return activation_named(b, kinds[layer->kind].activations[index]);
    int count = kinds[layer->kind].activation_count;
    REQUIRE(b, (int64_t)names->n_strings >= layer->directions * count, "it lists %zu activations where %d are needed",
            names->n_strings, layer->directions * count);
    ProtobufCBinaryData name = names->strings[direction * count + index];
    Activation activation =
        activation_named(b, name.len ? arena_format(b->graph->arena, "%.*s", (int)name.len, name.data) : "");
    for (int i = 0; i < ACTIVATION_MAX_SETTINGS && activation.attributes[i]; i++) {
        const Onnx__AttributeProto *list = onnx_attribute_of(layer->node, lists[i], ONNX_ATTRIBUTE_FLOATS);
        if (list && layer->settings_used[i] < list->n_floats)
            activation.settings[i] = list->floats[layer->settings_used[i]++];
    }
    return activation;
}

static Cell read_cell(Builder *b, Layer *layer, int direction) {
    const OnnxNode *node = layer->node;
    int64_t size = layer->size, width = kinds[layer->kind].gates * size;
    Cell cell = {.kind = layer->kind, .size = size};
    if (layer->kind == CELL_GRU) cell.linear_before_reset = onnx_int(node, "linear_before_reset", 0);
    if (layer->kind == CELL_LSTM) {
        cell.peepholes = weights_of(b, layer, direction, PEEPHOLES, "P", SHAPE(3 * size));
        cell.couples_gates = onnx_int(node, "input_forget", 0);
    }
    for (int i = 0; i < kinds[layer->kind].activation_count; i++)
        cell.activations[i] = read_activation(b, layer, direction, i);
    if (onnx_attribute(node, "clip")) {
        float clip = onnx_float(node, "clip", 0);
        REQUIRE(b, clip > 0, "its clip is %g, not above 0", clip);
        cell.clip[0] = emit_float(b, -clip);
        cell.clip[1] = emit_float(b, clip);
    }
    Tensor *recurrent = weights_of(b, layer, direction, RECURRENT_WEIGHTS, "R", SHAPE(width, size));
    cell_set_weights(b, &cell, recurrent, weights_of(b, layer, direction, BIASES, "B", SHAPE(2 * width)));
    return cell;
}

static CellState first_state(Builder *b, const Layer *layer, int direction) {
    static const char *const names[CELL_MAX_STATES] = {"initial_h", "initial_c"};
    Shape part = SHAPE(layer->batch, layer->size);
    int64_t axis = layer->batch_first;
    CellState state = {0};
    for (int i = 0; i < min_int(kinds[layer->kind].states, CELL_MAX_STATES); i++) {
        Tensor *given = input_shaped(b, layer, FIRST_STATE + i, names[i], shape_insert(part, axis, layer->directions));
        state.parts[i] = given ? emit_pick(b, given, axis, direction) : emit_filled(b, DTYPE_F32, part, 0);
    }
    return state;
}

// What each step takes from the sequence, all from one product.
static Tensor **step_inputs(Builder *b, const Layer *layer, const Cell *cell, int direction) {
    Shape shape = SHAPE(kinds[layer->kind].gates * layer->size, tensor_dim(layer->x, 1));
    Tensor *weights = weights_of(b, layer, direction, INPUT_WEIGHTS, "W", shape);
    Tensor *all = emit_matmul(b, layer->x, emit_swap_axes(b, weights, 0, 1));
    if (cell->input_bias) all = MAP(b, ADD, all, cell->input_bias);
    Tensor **inputs = BUILDER_NEW(b, Tensor *, layer->steps);
    for (int64_t t = 0; t < layer->steps; t++) inputs[t] = emit_slice(b, all, 0, t * layer->batch, layer->batch, 1);
    return inputs;
}

// Returns every step's hidden state, as [steps, batch, size]. Past its sequence's end that is zero, and the state
// stays.
static Tensor *unroll(Builder *b, Layer *layer, int direction, CellState *state) {
    Cell cell = read_cell(b, layer, direction);
    Tensor **inputs = step_inputs(b, layer, &cell, direction), **hidden = BUILDER_NEW(b, Tensor *, layer->steps);
    for (int64_t done = 0; done < layer->steps; done++) {
        int64_t t = direction || layer->direction == REVERSE ? layer->steps - 1 - done : done;
        CellState next = cell_step(b, &cell, inputs[t], *state);
        for (int i = 0; i < kinds[layer->kind].states && layer->valid; i++)
            next.parts[i] = MAP(b, WHERE, emit_pick(b, layer->valid, 0, t), next.parts[i], state->parts[i]);
        *state = next;
        hidden[t] = next.parts[0];
    }
    Tensor *y = emit_stack(b, hidden, (int)layer->steps, 0);
    return layer->valid ? MAP(b, WHERE, layer->valid, y, emit_float(b, 0)) : y;
}

static void import_recurrent(Builder *b, OnnxNode *node) {
    Layer layer = read_layer(b, node);
    Tensor *sequences[2], *last[CELL_MAX_STATES][2];
    for (int direction = 0; direction < layer.directions; direction++) {
        CellState state = first_state(b, &layer, direction);
        sequences[direction] = unroll(b, &layer, direction, &state);
        for (int i = 0; i < CELL_MAX_STATES; i++) last[i][direction] = state.parts[i];
    }
    // The directions lie side by side in memory, which is how the next layer wants them.
    Tensor *y = emit_stack(b, sequences, layer.directions, 2);
    node->outputs[0] = layer.batch_first ? emit_swap_axes(b, y, 0, 1) : emit_swap_axes(b, y, 1, 2);
    for (int i = 0; i < kinds[layer.kind].states; i++)
        node->outputs[1 + i] = emit_stack(b, last[i], layer.directions, layer.batch_first);
}

const OnnxOp recurrent_operators[] = {
    {"GRU", import_recurrent, CELL_GRU, .reads = {[INPUT_WEIGHTS] = READ_AS_MATRIX, READ_AS_MATRIX, READ_AS_MATRIX}},
    {"LSTM", import_recurrent, CELL_LSTM, .reads = {[INPUT_WEIGHTS] = READ_AS_MATRIX, READ_AS_MATRIX, READ_AS_MATRIX}},
    {"RNN", import_recurrent, CELL_RNN, .reads = {[INPUT_WEIGHTS] = READ_AS_MATRIX, READ_AS_MATRIX, READ_AS_MATRIX}},
    {0},
};
