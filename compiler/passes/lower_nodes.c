// Turns each node that has a kernel into an instruction, and gathers the constants.
#include <string.h>

#include "compiler/ops/primitives.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

// Equal constants are stored once.
static void pool_constants(Builder *b, Stage *stage) {
    Table by_value = {0};
    Tensors distinct = {0};
    for (int i = 0; i < b->graph->tensors.count; i++) {
        Tensor *tensor = b->graph->tensors.items[i];
        if (tensor->kind != TENSOR_CONSTANT || !tensor->uses.count) continue;
        size_t bytes = (size_t)view_bytes(&tensor->view);
        const Tensor *same = table_get_bytes(&by_value, tensor->data, bytes);
        tensor->address = same ? same->address : (Address){SLOT_CONSTANTS, stage->constant_bytes};
        if (same) continue;
        stage->constant_bytes += round_up((int64_t)bytes, sizeof(max_align_t));
        table_put_bytes(b->graph->arena, &by_value, tensor->data, bytes, tensor);
        LIST_PUSH(b->graph->arena, distinct, tensor);
    }
    char *pool = BUILDER_NEW(b, char, stage->constant_bytes);
    for (int i = 0; i < distinct.count; i++)
        memcpy(pool + distinct.items[i]->address.offset, distinct.items[i]->data,
               (size_t)view_bytes(&distinct.items[i]->view));
    stage->executable.constants = pool;
}

typedef struct Lowering {
    Executable *executable;
    bool shares_kernels;
    Table kernels; // from all that describes one to its index
} Lowering;

static int kernel_for(Lowering *lowering, const Node *node) {
    typedef struct Key {
        const Op *op;
        int64_t input_count, guarded;
        View views[];
    } Key;
    Arena *arena = &lowering->executable->arena;
    int operands = node->input_count + node->output_count;
    size_t size = sizeof(Key) + (size_t)operands * sizeof(View) + node->params_size;
    Key *key = arena_allocate(arena, size);
    key->op = node->op;
    key->input_count = node->input_count;
    key->guarded = node->guarded;
    for (int i = 0; i < operands; i++) { // field by field, to leave the padding zero
        key->views[i].dtype = node_operand(node, i)->dtype;
        key->views[i].shape = node_operand(node, i)->shape;
        memcpy(key->views[i].strides, node_operand(node, i)->strides, sizeof key->views[i].strides);
    }
    void *params = &key->views[operands];
    if (node->params_size) memcpy(params, node->params, node->params_size);
    const int *known = lowering->shares_kernels ? table_get_bytes(&lowering->kernels, key, size) : NULL;
    if (known) return *known;
    int index = lowering->executable->kernels.count;
    bool completes = node->op == &op_accumulate || node->op == &op_matmul_accumulate;
    table_put_bytes(arena, &lowering->kernels, key, size, arena_copy(arena, &index, sizeof index));
    LIST_PUSH(arena, lowering->executable->kernels,
              (Kernel){node->op->kernel ? node->op->kernel : node->op->name, params, node->input_count,
                       node->output_count, key->views, node->guarded, completes});
    return index;
}

static Instruction instruction_for(Lowering *lowering, const Node *node) {
    int count = node_operand_count(node);
    Address *operands = ARENA_NEW(&lowering->executable->arena, Address, count);
    for (int i = 0; i < count; i++) {
        int64_t offset;
        const Tensor *storage = tensor_storage(node_operand(node, i), &offset);
        operands[i] = (Address){storage->address.slot, storage->address.offset + offset * dtype_size(storage->dtype)};
    }
    return (Instruction){kernel_for(lowering, node), NULL, count, operands, &node->origin.name};
}

void lower_nodes(Builder *b, void *stage_work) {
    const StageWork *work = stage_work;
    Stage *stage = work->stage;
    Lowering lowering = {&stage->executable, work->options.outline};
    Nodes lowered[PHASE_COUNT] = {0};
    pool_constants(b, stage);
    FOR_NODES (node, b->graph) {
        Phase phase = node->origin.phase;
        if (!node_has_kernel(node)) continue;
        LIST_PUSH(b->graph->arena, stage->executable.programs[phase].instructions, instruction_for(&lowering, node));
        LIST_PUSH(b->graph->arena, lowered[phase], node);
        stage->flops[phase] += node_flops(node);
        stage->seconds[phase] += node_seconds(node);
    }
    for (Phase phase = 0; phase < PHASE_COUNT && work->options.outline; phase++)
        outline_program(&stage->executable, &stage->executable.programs[phase], lowered[phase].items);
}
