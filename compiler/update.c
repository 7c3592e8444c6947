#include "compiler/update.h"

typedef struct Operand {
    Address address;
    View view;
} Operand;

static Operand floats(Address address, int64_t first, int64_t count) {
    address.offset += first * (int64_t)sizeof(float);
    return (Operand){address, view_row_major(DTYPE_F32, SHAPE(count))};
}

static void add_instruction(Executable *executable, Program *program, const UpdatePiece *piece, const char *name,
                            const Operand *operands, int inputs, int outputs) {
    Arena *arena = &executable->arena;
    View *views = ARENA_NEW(arena, View, inputs + outputs);
    Address *addresses = ARENA_NEW(arena, Address, inputs + outputs);
    for (int i = 0; i < inputs + outputs; i++) {
        views[i] = operands[i].view;
        addresses[i] = operands[i].address;
    }
    LIST_PUSH(arena, program->instructions,
              (Instruction){.kind = INSTRUCTION_LAUNCH,
                            .kernel = executable->kernels.count,
                            .operand_count = inputs + outputs,
                            .operands = addresses,
                            .labels = arena_copy(arena, &piece->name, sizeof piece->name)});
    LIST_PUSH(arena, executable->kernels,
              (Kernel){.name = name,
                       .params = arena_copy(arena, &piece->params, sizeof piece->params),
                       .input_count = inputs,
                       .output_count = outputs,
                       .views = views});
}

static void add_measure(Executable *executable, Program *program, const UpdatePiece *piece, Address values,
                        Address sums) {
    Operand operands[] = {floats(values, piece->measured_first, piece->measured_count),
                          {sums, view_row_major(DTYPE_F64, SHAPE(divide_up(piece->measured_count, NORM_BLOCK)))}};
    if (piece->measured_count) add_instruction(executable, program, piece, "BlockSquares", operands, 1, 1);
}

int optimizer_state_count(const UpdateParams *params) {
    if (params->kind == OPTIMIZER_SGD) return params->momentum != 0;
    return params->kind == OPTIMIZER_RMSPROP || params->kind == OPTIMIZER_ADAGRAD ? 1 : 2;
}

void compile_update(const UpdatePiece *pieces, int count, int slot_count, UpdatePrograms *programs) {
    *programs = (UpdatePrograms){.executable.slot_count = slot_count};
    Executable *executable = &programs->executable;
    for (const UpdatePiece *piece = pieces; piece < pieces + count; piece++) {
        int states = optimizer_state_count(&piece->params);
        Operand weight = floats(piece->weight, 0, piece->count), gradient = floats(piece->gradient, 0, piece->count);
        Operand update[] = {[UPDATE_SETTINGS] =
                                floats((Address){SLOT_SETTINGS, 0}, 0, sizeof(UpdateSettings) / sizeof(float)),
                            [UPDATE_GRADIENT] = gradient,
                            [UPDATE_WEIGHT] = weight,
                            [UPDATE_FIRST_STATE] = floats(piece->states[0], 0, states > 0 ? piece->count : 0),
                            [UPDATE_SECOND_STATE] = floats(piece->states[1], 0, states > 1 ? piece->count : 0)};
        add_measure(executable, &programs->sum_squares, piece, piece->gradient, piece->gradient_squares);
        add_instruction(executable, &programs->apply, piece, "Update", update, 2, 3);
        if (piece->params.kind != OPTIMIZER_LAMB) continue;
        add_measure(executable, &programs->apply, piece, piece->weight, piece->weight_squares);
        add_measure(executable, &programs->apply, piece, piece->gradient, piece->direction_squares);
        add_instruction(
            executable, &programs->descend, piece, "Descend",
            (Operand[]){
                [DESCEND_RATE] = floats(piece->rate, 0, 1), [DESCEND_DIRECTION] = gradient, [DESCEND_WEIGHT] = weight},
            2, 1);
    }
}
