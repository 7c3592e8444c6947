// Turns each node that has a kernel into an instruction, and gathers the constants. The executable points to nothing
// in the graph, which can then be freed.
#include <assert.h>
#include <string.h>

#include "compiler/ops/events.h"
#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

// Equal constants are stored once.
static void pool_constants(Builder *b, Executable *executable) {
    Table by_value = {0};
    Tensors distinct = {0};
    for (int i = 0; i < b->graph->tensors.count; i++) {
        Tensor *tensor = b->graph->tensors.items[i];
        if (tensor->kind != TENSOR_CONSTANT || !tensor->uses.count) continue;
        size_t bytes = (size_t)view_bytes(&tensor->view);
        const Tensor *same = table_get_bytes(&by_value, tensor->data, bytes);
        tensor->address =
            same ? same->address : (Address){.slot = SLOT_CONSTANTS, .offset = executable->constant_bytes};
        if (same) continue;
        executable->constant_bytes += round_up((int64_t)bytes, sizeof(max_align_t));
        table_put_bytes(b->scratch, &by_value, tensor->data, bytes, tensor);
        LIST_PUSH(b->scratch, distinct, tensor);
    }
    char *pool = ARENA_NEW(&executable->arena, char, executable->constant_bytes);
    for (int i = 0; i < distinct.count; i++)
        memcpy(pool + distinct.items[i]->address.offset, distinct.items[i]->data,
               (size_t)view_bytes(&distinct.items[i]->view));
    executable->constants = pool;
}

// Gives an address to each tensor that lies on another. Those that own their memory all have one by now.
static void address_aliases(const Graph *graph) {
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->output_count; i++) {
            Tensor *y = node->outputs[i];
            if (!y->base) continue;
            y->address = y->base->address;
            y->address.offset += y->offset * dtype_size(y->base->dtype);
        }
    }
}

// All that describes a kernel, as bytes without padding. The params follow the views.
typedef struct KernelKey {
    const Op *op;
    int64_t input_count, guarded;
    View views[];
} KernelKey;

typedef struct Lowering {
    Arena *scratch;
    Executable *executable;
    bool shares_kernels;
    Table kernels;  // from a KernelKey to the kernel's index
    Table labels;   // the executable's copy of each name
    KernelKey *key; // room to write one
    size_t key_capacity;
    LIST(bool) accumulates; // by kernel: its output is a weight's gradient, with the micro-batch added
} Lowering;

// Returns its size.
static size_t write_key(Lowering *lowering, const Node *node) {
    int operands = node->input_count + node->output_count;
    size_t size = sizeof(KernelKey) + (size_t)operands * sizeof(View) + node->params_size;
    if (!lowering->key || size > lowering->key_capacity) {
        lowering->key_capacity = 2 * size;
        lowering->key = arena_allocate(lowering->scratch, lowering->key_capacity);
    }
    KernelKey *key = memset(lowering->key, 0, size);
    key->op = node->op;
    key->input_count = node->input_count;
    key->guarded = node->guarded;
    for (int i = 0; i < operands; i++) { // field by field, to leave the padding zero
        const Tensor *operand = node_operand(node, i);
        key->views[i].dtype = operand->dtype;
        key->views[i].shape = operand->shape;
        memcpy(key->views[i].strides, operand->strides, sizeof operand->strides);
    }
    if (node->params_size) memcpy(&key->views[operands], node->params, node->params_size);
    return size;
}

static int kernel_for(Lowering *lowering, const Node *node) {
    Executable *executable = lowering->executable;
    size_t size = write_key(lowering, node);
    const int *shared = table_get_bytes(&lowering->kernels, lowering->key, size);
    if (shared) return *shared;
    const KernelKey *key = arena_copy(&executable->arena, lowering->key, size);
    int index = executable->kernels.count;
    if (lowering->shares_kernels)
        table_put_bytes(lowering->scratch, &lowering->kernels, key, size,
                        arena_copy(lowering->scratch, &index, sizeof index));
    LIST_PUSH(&executable->arena, executable->kernels,
              (Kernel){.name = node->op->kernel ? node->op->kernel : node->op->name,
                       .params = &key->views[node->input_count + node->output_count],
                       .input_count = node->input_count,
                       .output_count = node->output_count,
                       .views = key->views,
                       .guarded = node->guarded});
    LIST_PUSH(lowering->scratch, lowering->accumulates,
              node->op == &op_accumulate || node->op == &op_matmul_accumulate);
    return index;
}

static const char *label_for(Lowering *lowering, const Node *node) {
    const char *name = node->origin.name;
    char *label = table_get(&lowering->labels, name);
    if (label) return label;
    label = arena_copy(&lowering->executable->arena, name, strlen(name) + 1);
    table_put(lowering->scratch, &lowering->labels, label, label);
    return label;
}

// One instruction for each node, in the scratch. Their labels form one array of the executable's.
static Program draft_program(Lowering *lowering, Nodes nodes) {
    const char **labels = ARENA_NEW(&lowering->executable->arena, const char *, nodes.count);
    Instruction *instructions = ARENA_NEW(lowering->scratch, Instruction, nodes.count);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        int count = node_operand_count(node);
        Address *operands = ARENA_NEW(lowering->scratch, Address, count);
        for (int j = 0; j < count; j++) operands[j] = node_operand(node, j)->address;
        labels[i] = label_for(lowering, node);
        if (node->op == &op_event) {
            instructions[i] =
                (Instruction){.kind = INSTRUCTION_EVENT,
                              .event = arena_copy(&lowering->executable->arena, node->params, sizeof(Event)),
                              .operand_count = min_int(count, MOST_EVENT_OPERANDS),
                              .operands = operands};
            continue;
        }
        instructions[i] = (Instruction){.kind = INSTRUCTION_LAUNCH,
                                        .kernel = kernel_for(lowering, node),
                                        .operand_count = count,
                                        .operands = operands,
                                        .labels = &labels[i]};
    }
    return (Program){.instructions = {.items = instructions, .count = nodes.count, .capacity = nodes.count}};
}

// An event follows each launch that finishes a gradient, so that the host can start sending it.
static Program add_events(Lowering *lowering, Program draft) {
    static const Event gradient_done = {EVENT_GRADIENT_DONE};
    Program program = {0};
    for (int i = 0; i < draft.instructions.count; i++) {
        Instruction instruction = draft.instructions.items[i];
        LIST_PUSH(lowering->scratch, program.instructions, instruction);
        if (instruction.kind != INSTRUCTION_LAUNCH) continue;
        assert(lowering->accumulates.items);
        if (!lowering->accumulates.items[instruction.kernel]) continue;
        int output = lowering->executable->kernels.items[instruction.kernel].input_count;
        LIST_PUSH(lowering->scratch, program.instructions,
                  (Instruction){.kind = INSTRUCTION_EVENT,
                                .event = &gradient_done,
                                .operand_count = 1,
                                .operands = &instruction.operands[output]});
    }
    return program;
}

// Adds the events, and moves the program from the scratch into the executable.
static Program finish_program(Lowering *lowering, Program draft) {
    Arena *arena = &lowering->executable->arena;
    Program whole = add_events(lowering, draft);
    int count = whole.instructions.count;
    Instruction *instructions = arena_copy(arena, whole.instructions.items, (size_t)count * sizeof *instructions);
    for (int i = 0; i < count; i++)
        instructions[i].operands =
            arena_copy(arena, instructions[i].operands, (size_t)instructions[i].operand_count * sizeof(Address));
    return (Program){.instructions = {.items = instructions, .count = count, .capacity = count}};
}

static void count_message(Traffic *traffic, const Event *event) {
    traffic->bytes += event->bytes;
    traffic->messages++;
}

static void count_work(Stage *stage, const Node *node) {
    Phase phase = node->origin.phase;
    if (node->op != &op_event) {
        stage->flops[phase] += node_flops(node);
        stage->seconds[phase] += node_seconds(node);
        return;
    }
    const Event *event = node->params;
    if (event->kind == EVENT_SEND) count_message(&stage->shard_traffic[phase], event);
    if (event->kind == EVENT_FETCH_WEIGHT || event->kind == EVENT_SCATTER_GRADIENT)
        count_message(&stage->slice_traffic[phase], event);
}

void lower_nodes(Builder *b, void *stage_work) {
    const StageWork *work = stage_work;
    Stage *stage = work->stage;
    Executable *executable = &stage->executable;
    pool_constants(b, executable);
    address_aliases(b->graph);
    Nodes nodes[PHASE_COUNT] = {0};
    bool outlines = work->options.outline;
    FOR_NODES (node, b->graph) {
        if (!node_has_kernel(node)) continue;
        LIST_PUSH(b->scratch, nodes[node->origin.phase], node);
        count_work(stage, node);
        outlines &= node->op != &op_event; // routines are found by their kernels
    }
    Lowering lowering = {.scratch = b->scratch, .executable = executable, .shares_kernels = work->options.outline};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        Program draft = draft_program(&lowering, nodes[phase]);
        if (outlines) draft = outline_program(b, executable, draft, nodes[phase].items);
        stage->programs[phase] = finish_program(&lowering, draft);
    }
    for (int i = 0; i < executable->routines.count; i++)
        *executable->routines.items[i] = finish_program(&lowering, *executable->routines.items[i]);
}
