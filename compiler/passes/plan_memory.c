// Gives every buffer an offset, reusing the memory of those that are dead. With one micro-batch under way, everything
// lies in its frame. With several, each has a frame for what outlives a program, and they share the scratch.
#include <string.h>

#include "compiler/graph/alias.h"
#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

// Free memory.
typedef struct Gap {
    int64_t offset, bytes;
} Gap;

typedef struct Region {
    LIST(Gap) gaps; // by offset; no two touch
    int64_t end;
} Region;

static int64_t gap_end(Gap gap) { return gap.offset + gap.bytes; }

static void remove_gap(Region *region, Gap *gap) {
    const Gap *last = &region->gaps.items[--region->gaps.count];
    memmove(gap, gap + 1, (size_t)(last - gap) * sizeof *gap);
}

// The smallest gap that fits, or else a gap at the region's end, which can grow. NULL where there is neither.
static Gap *best_gap(const Region *region, int64_t bytes) {
    Gap *best = NULL;
    for (int i = 0; i < region->gaps.count; i++) {
        Gap *gap = &region->gaps.items[i];
        if (gap->bytes == bytes) return gap;
        if (gap->bytes > bytes && (!best || gap->bytes < best->bytes)) best = gap;
        if (!best && gap_end(*gap) == region->end) return gap;
    }
    return best;
}

// Returns the offset.
static int64_t claim(Region *region, int64_t bytes) {
    Gap *gap = best_gap(region, bytes);
    int64_t offset = gap ? gap->offset : region->end;
    region->end = max64(region->end, offset + bytes);
    if (!gap) return offset;
    gap->offset += bytes;
    gap->bytes -= bytes;
    if (gap->bytes <= 0) remove_gap(region, gap);
    return offset;
}

static void merge_with_next(Region *region, int index) {
    Gap *gaps = region->gaps.items;
    if (index < 0 || index + 1 >= region->gaps.count || gap_end(gaps[index]) != gaps[index + 1].offset) return;
    gaps[index].bytes += gaps[index + 1].bytes;
    remove_gap(region, &gaps[index + 1]);
}

static void give_back(Arena *arena, Region *region, Gap gap) {
    int at = region->gaps.count;
    LIST_PUSH(arena, region->gaps, gap);
    Gap *gaps = region->gaps.items;
    while (at > 0 && gaps[at - 1].offset > gap.offset) {
        gaps[at] = gaps[at - 1];
        at--;
    }
    gaps[at] = gap;
    merge_with_next(region, at);
    merge_with_next(region, at - 1);
}

// A buffer is a tensor that owns memory of the program's.
static bool is_buffer(const Tensor *tensor) {
    return tensor->kind == TENSOR_ACTIVATION && !tensor->external && !tensor->base;
}
static int64_t padded_bytes(const Tensor *tensor) { return round_up(max64(view_bytes(&tensor->view), 1), CACHE_LINE); }

// The stack belongs to one micro-batch only while its Accumulate's program runs, and must not be written afterwards.
static void take_shortcut(Stage *stage, const Node *accumulate, Tensor *buffer) {
    const Tensor *gradient = accumulate->inputs[0];
    if (view_bytes(&buffer->view) != view_bytes(&gradient->view)) return;
    if (buffer->producer->origin.phase != accumulate->origin.phase) return;
    Shortcut shortcut = {.slot = stage->executable.slot_count++,
                         .gradient_slot = (int)accumulate->outputs[0]->address.slot,
                         .fallback = buffer->address};
    LIST_PUSH(&stage->executable.arena, stage->shortcuts, shortcut);
    buffer->address = (Address){.slot = shortcut.slot};
}

typedef struct MemoryPlan {
    Builder *b;
    const StageWork *work;
    Region frame, scratch;
    Tensor **storage;        // by tensor id
    const Node **last_touch; // by a buffer's id; NULL once it is freed
} MemoryPlan;

static void place_outputs(MemoryPlan *plan, const Node *node) {
    for (int i = 0; i < node->output_count; i++) {
        Tensor *y = node->outputs[i];
        if (!is_buffer(y)) continue;
        bool dies_in_its_phase = plan->last_touch[y->id]->origin.phase == node->origin.phase;
        if (plan->work->options.several_in_flight && dies_in_its_phase)
            y->address = (Address){.slot = SLOT_SCRATCH, .offset = claim(&plan->scratch, padded_bytes(y))};
        else
            y->address = (Address){.slot = SLOT_FRAME, .offset = claim(&plan->frame, padded_bytes(y))};
    }
}

static void free_dead_operands(MemoryPlan *plan, const Node *node) {
    for (int i = 0; i < node_operand_count(node); i++) {
        Tensor *buffer = plan->storage[node_operand(node, i)->id];
        if (!is_buffer(buffer) || plan->last_touch[buffer->id] != node) continue;
        give_back(plan->b->scratch, buffer->address.slot == SLOT_FRAME ? &plan->frame : &plan->scratch,
                  (Gap){.offset = buffer->address.offset, .bytes = padded_bytes(buffer)});
        plan->last_touch[buffer->id] = NULL;
        bool holds_gradient = node->op == &op_accumulate && buffer == plan->storage[node->inputs[0]->id];
        if (holds_gradient && plan->work->options.shortcuts) take_shortcut(plan->work->stage, node, buffer);
    }
}

void plan_memory(Builder *b, void *stage_work) {
    MemoryPlan plan = {.b = b,
                       .work = stage_work,
                       .storage = find_storage(b),
                       .last_touch = SCRATCH_NEW(b, const Node *, b->graph->tensors.count)};
    FOR_NODES (node, b->graph) {
        for (int i = 0; i < node_operand_count(node); i++)
            plan.last_touch[plan.storage[node_operand(node, i)->id]->id] = node;
    }
    FOR_NODES (node, b->graph) {
        place_outputs(&plan, node);
        free_dead_operands(&plan, node);
    }
    plan.work->stage->frame_bytes = plan.frame.end;
    plan.work->stage->scratch_bytes = plan.scratch.end;
}
