// Finds blocks that repeat back to back, such as a transformer's layers, and keeps one copy of their instructions.
// Blocks match on kernels and wiring. Names, weights and addresses are the site's own, and are passed to the routine.
#include "compiler/passes/passes.h"

enum { SHORTEST_BLOCK = 3, PERIODS_TRIED = 48 };

typedef struct Outlining {
    Executable *executable;
    const Instruction *flat;
    Node *const *nodes;
    int count;
    int *next_alike; // the next instruction with the same kernel, or `count`
} Outlining;

// The period that covers the most instructions from `first` on, and how often it repeats.
static int best_period(const Outlining *work, int first, int *repeats) {
    int best = 1;
    *repeats = 1;
    for (int other = work->next_alike[first], tried = 0; other < work->count && tried < PERIODS_TRIED;
         other = work->next_alike[other], tried++) {
        int period = other - first, alike = 0;
        if (period < SHORTEST_BLOCK) continue;
        while (other + alike < work->count && work->flat[first + alike].kernel == work->flat[other + alike].kernel)
            alike++;
        int times = 1 + alike / period;
        if (times == 1 || period * times <= best * *repeats) continue;
        best = period;
        *repeats = times;
    }
    return best;
}

// A block as a routine with the instruction that calls it. `wiring` is equal for blocks that can share the routine.
typedef struct Block {
    Program routine;
    Instruction site;
    LIST(int64_t) wiring;
} Block;

static Block make_block(const Outlining *work, Arena *arena, int first, int length) {
    Block block = {0};
    LIST(Address) arguments = {0};
    Table numbers = {0};
    const char **labels = ARENA_NEW(arena, const char *, length);
    for (int i = 0; i < length; i++) {
        Instruction instruction = work->flat[first + i];
        Address *operands = ARENA_NEW(arena, Address, instruction.operand_count);
        for (int j = 0; j < instruction.operand_count; j++) {
            const int *id = &node_operand(work->nodes[first + i], j)->id;
            const Address *earlier = table_get_bytes(&numbers, id, sizeof *id);
            operands[j] = earlier ? *earlier : (Address){SLOT_ARGUMENT, arguments.count};
            if (!earlier) LIST_PUSH(arena, arguments, instruction.operands[j]);
            table_put_bytes(arena, &numbers, id, sizeof *id, &operands[j]);
            LIST_PUSH(arena, block.wiring, operands[j].offset);
        }
        LIST_PUSH(arena, block.wiring, ~(int64_t)instruction.kernel);
        labels[i] = instruction.labels[0];
        LIST_PUSH(arena, block.routine.instructions,
                  (Instruction){instruction.kernel, NULL, instruction.operand_count, operands});
    }
    block.site = (Instruction){.operand_count = arguments.count, .operands = arguments.items, .labels = labels};
    return block;
}

static void outline_run(const Outlining *work, int first, int period, int repeats, Program *program) {
    Arena *arena = &work->executable->arena;
    Block *blocks = ARENA_NEW(arena, Block, repeats);
    Table by_wiring = {0};
    for (int i = 0; i < repeats; i++) {
        blocks[i] = make_block(work, arena, first + i * period, period);
        size_t size = (size_t)blocks[i].wiring.count * sizeof(int64_t);
        Block *same = table_get_bytes(&by_wiring, blocks[i].wiring.items, size);
        if (!same) {
            table_put_bytes(arena, &by_wiring, blocks[i].wiring.items, size, &blocks[i]);
            continue;
        }
        if (!same->site.routine) LIST_PUSH(arena, work->executable->routines, &same->routine);
        blocks[i].site.routine = same->site.routine = &same->routine;
    }
    for (int i = 0; i < repeats; i++) {
        if (blocks[i].site.routine) LIST_PUSH(arena, program->instructions, blocks[i].site);
        for (int j = 0; j < period && !blocks[i].site.routine; j++)
            LIST_PUSH(arena, program->instructions, work->flat[first + i * period + j]);
    }
}

void outline_program(Executable *executable, Program *program, Node *const *nodes) {
    Outlining work = {executable, program->instructions.items, nodes, program->instructions.count};
    work.next_alike = ARENA_NEW(&executable->arena, int, work.count);
    int *latest = ARENA_NEW(&executable->arena, int, executable->kernels.count);
    for (int i = work.count - 1; i >= 0; i--) {
        int *seen = &latest[work.flat[i].kernel];
        work.next_alike[i] = *seen ? *seen : work.count;
        *seen = i;
    }
    *program = (Program){0};
    for (int first = 0, period, repeats; first < work.count; first += period * repeats) {
        period = best_period(&work, first, &repeats);
        if (repeats > 1)
            outline_run(&work, first, period, repeats, program);
        else
            LIST_PUSH(&executable->arena, program->instructions, work.flat[first]);
    }
}
