// Finds blocks of instructions that repeat back to back, such as a transformer's layers, and keeps one copy as a
// routine. Blocks match if they run the same kernels and are wired alike. Each call passes its own addresses and
// labels.
#include "compiler/passes/passes.h"

enum { SHORTEST_BLOCK = 3, PERIODS_TRIED = 48 };

// The number that a tensor has among the arguments of one block.
typedef struct ArgumentNumber {
    int block; // one past the block's first instruction, so that 0 means none
    int number;
} ArgumentNumber;

typedef struct Outlining {
    Arena *scratch;
    Executable *executable;
    const Instruction *flat;
    Node *const *nodes;
    int count;
    int *next_alike;         // by instruction: the next with the same kernel, or `count`
    ArgumentNumber *numbers; // by tensor id: in the latest block that touched it
    Program outlined;
} Outlining;

// From `first` on, the kernels of `period` instructions come `repeats` times over.
typedef struct Repetition {
    int first, period, repeats;
} Repetition;

static int count_repeats(const Outlining *work, int first, int period) {
    int end = first + period;
    while (end < work->count && work->flat[end].kernel == work->flat[end - period].kernel) end++;
    return (end - first) / period;
}

// The one that covers the most instructions; a single instruction where nothing repeats.
static Repetition best_repetition(const Outlining *work, int first) {
    Repetition best = {.first = first, .period = 1, .repeats = 1};
    int other = first;
    for (int tried = 0; tried < PERIODS_TRIED; tried++) {
        other = work->next_alike[other];
        if (other == work->count) break;
        int period = other - first;
        if (period < SHORTEST_BLOCK) continue;
        int repeats = count_repeats(work, first, period);
        if (repeats > 1 && period * repeats > best.period * best.repeats)
            best = (Repetition){.first = first, .period = period, .repeats = repeats};
    }
    return best;
}

typedef struct Block {
    int first;
    int *wiring;      // for each operand of each instruction, the number of the argument that it is
    Instruction call; // its `routine` is set once another block proves to be wired alike
} Block;

// The arguments are the block's distinct tensors, in the order that it first touches them.
static Block wire_block(Outlining *work, int first, int length, int operand_count) {
    int *wiring = ARENA_NEW(work->scratch, int, operand_count), operand = 0, argument_count = 0;
    Address *arguments = ARENA_NEW(work->scratch, Address, operand_count);
    for (int i = first; i < first + length; i++) {
        for (int j = 0; j < work->flat[i].operand_count; j++) {
            ArgumentNumber *argument = &work->numbers[node_operand(work->nodes[i], j)->id];
            if (argument->block != first + 1) {
                *argument = (ArgumentNumber){.block = first + 1, .number = argument_count};
                arguments[argument_count++] = work->flat[i].operands[j];
            }
            wiring[operand++] = argument->number;
        }
    }
    Instruction call = {.kind = INSTRUCTION_CALL,
                        .routine = NULL,
                        .operand_count = argument_count,
                        .operands = arguments,
                        .labels = work->flat[first].labels};
    return (Block){.first = first, .wiring = wiring, .call = call};
}

static Program *add_routine(Outlining *work, const Block *block, int length) {
    Arena *arena = &work->executable->arena;
    Program *routine = ARENA_NEW(arena, Program, 1);
    const int *wiring = block->wiring;
    for (int i = block->first; i < block->first + length; i++) {
        Instruction instruction = work->flat[i];
        Address *operands = ARENA_NEW(work->scratch, Address, instruction.operand_count);
        for (int j = 0; j < instruction.operand_count; j++)
            operands[j] = (Address){.slot = SLOT_ARGUMENT, .offset = *wiring++};
        instruction.operands = operands;
        instruction.labels = NULL;
        LIST_PUSH(work->scratch, routine->instructions, instruction);
    }
    LIST_PUSH(arena, work->executable->routines, routine);
    return routine;
}

static void leave_flat(Outlining *work, int first, int length) {
    for (int i = first; i < first + length; i++) LIST_PUSH(work->scratch, work->outlined.instructions, work->flat[i]);
}

static void outline_repetition(Outlining *work, Repetition repetition) {
    int length = repetition.period, operand_count = 0;
    for (int i = 0; i < length; i++) operand_count += work->flat[repetition.first + i].operand_count;
    size_t wiring_bytes = (size_t)operand_count * sizeof(int);
    Block *blocks = ARENA_NEW(work->scratch, Block, repetition.repeats);
    Table by_wiring = {0};
    for (int i = 0; i < repetition.repeats; i++) {
        blocks[i] = wire_block(work, repetition.first + i * length, length, operand_count);
        Block *alike = table_get_bytes(&by_wiring, blocks[i].wiring, wiring_bytes);
        if (!alike) {
            table_put_bytes(work->scratch, &by_wiring, blocks[i].wiring, wiring_bytes, &blocks[i]);
            continue;
        }
        if (!alike->call.routine) alike->call.routine = add_routine(work, alike, length);
        blocks[i].call.routine = alike->call.routine;
    }
    for (int i = 0; i < repetition.repeats; i++) {
        if (blocks[i].call.routine)
            LIST_PUSH(work->scratch, work->outlined.instructions, blocks[i].call);
        else
            leave_flat(work, blocks[i].first, length);
    }
}

static int *link_alike(const Outlining *work) {
    int *next_alike = ARENA_NEW(work->scratch, int, work->count);
    int *next_of_kernel = ARENA_NEW(work->scratch, int, work->executable->kernels.count);
    for (int i = 0; i < work->executable->kernels.count; i++) next_of_kernel[i] = work->count;
    for (int i = work->count - 1; i >= 0; i--) {
        next_alike[i] = next_of_kernel[work->flat[i].kernel];
        next_of_kernel[work->flat[i].kernel] = i;
    }
    return next_alike;
}

Program outline_program(Builder *b, Executable *executable, Program flat, Node *const *nodes) {
    if (!flat.instructions.count) return flat;
    Outlining work = {.scratch = b->scratch,
                      .executable = executable,
                      .flat = flat.instructions.items,
                      .nodes = nodes,
                      .count = flat.instructions.count,
                      .numbers = SCRATCH_NEW(b, ArgumentNumber, b->graph->tensors.count)};
    work.next_alike = link_alike(&work);
    int first = 0;
    while (first < work.count) {
        Repetition repetition = best_repetition(&work, first);
        if (repetition.repeats > 1)
            outline_repetition(&work, repetition);
        else
            leave_flat(&work, first, 1);
        first += repetition.period * repetition.repeats;
    }
    return work.outlined;
}
