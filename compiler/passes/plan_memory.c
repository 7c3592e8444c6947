// Gives every buffer an offset, reusing the memory of those that are dead. With one micro-batch under way, everything
// shares one arena. With several, each has a frame for what outlives a program, and they share the scratch.
#include <string.h>

#include "compiler/ops/transfer.h"
#include "compiler/passes/passes.h"

typedef struct Gap {
    int64_t offset, bytes;
} Gap;

typedef struct Region {
    LIST(Gap) gaps; // by offset; no two touch
    int64_t end;
} Region;

static void remove_gap(Region *region, int index) {
    Gap *gap = &region->gaps.items[index];
    memmove(gap, gap + 1, (size_t)(--region->gaps.count - index) * sizeof *gap);
}

// The smallest gap that fits; failing that, the region grows, taking in a gap at its end.
static int64_t claim(Region *region, int64_t bytes) {
    int best = -1, last = region->gaps.count - 1;
    Gap *gaps = region->gaps.items;
    for (int i = 0; i <= last; i++)
        if (gaps[i].bytes >= bytes && (best < 0 || gaps[i].bytes < gaps[best].bytes)) best = i;
    if (best < 0 && last >= 0 && gaps[last].offset + gaps[last].bytes == region->end) best = last;
    int64_t offset = best < 0 ? region->end : gaps[best].offset;
    region->end = max64(region->end, offset + bytes);
    if (best >= 0) gaps[best] = (Gap){offset + bytes, gaps[best].bytes - bytes};
    if (best >= 0 && gaps[best].bytes <= 0) remove_gap(region, best);
    return offset;
}

static void give_back(Arena *arena, Region *region, Gap gap) {
    int at = region->gaps.count;
    LIST_PUSH(arena, region->gaps, gap);
    Gap *gaps = region->gaps.items;
    for (; at && gaps[at - 1].offset > gap.offset; at--) gaps[at] = gaps[at - 1];
    gaps[at] = gap;
    for (int i = min_int(at + 1, region->gaps.count - 1); i >= max_int(at, 1); i--) {
        if (gaps[i - 1].offset + gaps[i - 1].bytes != gaps[i].offset) continue;
        gaps[i - 1].bytes += gaps[i].bytes;
        remove_gap(region, i);
    }
}

static bool is_planned(const Tensor *tensor) {
    return tensor->kind == TENSOR_ACTIVATION && !tensor->external && !tensor->base;
}
static int64_t padded_bytes(const Tensor *tensor) { return round_up(max64(view_bytes(&tensor->view), 1), CACHE_LINE); }

// The stack belongs to one micro-batch only while its Accumulate's program runs, and must not be written afterwards.
static void take_shortcut(Stage *stage, const Node *accumulate, Tensor *buffer) {
    const Tensor *gradient = accumulate->inputs[0];
    if (tensor_storage(accumulate->inputs[0], NULL) != buffer ||
        view_bytes(&buffer->view) != view_bytes(&gradient->view) ||
        buffer->producer->origin.phase != accumulate->origin.phase)
        return;
    Shortcut shortcut = {stage->executable.slot_count++, (int)accumulate->outputs[0]->address.slot, buffer->address};
    LIST_PUSH(&stage->executable.arena, stage->shortcuts, shortcut);
    buffer->address = (Address){shortcut.slot, 0};
}

void plan_memory(Builder *b, void *stage_work) {
    const StageWork *work = stage_work;
    const Node **last_touch = BUILDER_NEW(b, const Node *, b->graph->tensors.count);
    FOR_NODES (node, b->graph) {
        for (int i = 0; i < node_operand_count(node); i++)
            last_touch[tensor_storage(node_operand(node, i), NULL)->id] = node;
    }
    Region frame = {0}, scratch = {0};
    FOR_NODES (node, b->graph) {
        for (int i = 0; i < node->output_count; i++) {
            Tensor *y = node->outputs[i];
            if (!is_planned(y)) continue;
            bool brief = work->options.several_in_flight && last_touch[y->id]->origin.phase == node->origin.phase;
            y->address =
                (Address){brief ? SLOT_SCRATCH : SLOT_FRAME, claim(brief ? &scratch : &frame, padded_bytes(y))};
        }
        for (int i = 0; i < node_operand_count(node); i++) {
            Tensor *buffer = tensor_storage(node_operand(node, i), NULL);
            if (!is_planned(buffer) || last_touch[buffer->id] != node) continue;
            give_back(b->graph->arena, buffer->address.slot == SLOT_FRAME ? &frame : &scratch,
                      (Gap){buffer->address.offset, padded_bytes(buffer)});
            last_touch[buffer->id] = NULL;
            if (node->op == &op_accumulate && work->options.shortcuts) take_shortcut(work->stage, node, buffer);
        }
    }
    work->stage->frame_bytes = frame.end;
    work->stage->scratch_bytes = scratch.end;
}
