#include "runtime/cpu/kernels/conv_parts.h"

#include "runtime/cpu/kernels/transpose.h"

void gradient_parts_plan(const Conv *conv, GradientParts *parts) {
    enum { FLOATS_PER_THREAD = 1 << 17, TASKS_PER_THREAD = 4 };
    const int64_t threads = conv->cpu->threads;
    int64_t needed = divide_up(TASKS_PER_THREAD * (threads - 1) + 1, parts->tasks);
    int64_t affordable = FLOATS_PER_THREAD / conv_weights(conv->params) * threads;
    parts->at_once = min64(parts->count, 1 + max64(needed, affordable));
}

static int64_t part_floats(const Conv *conv) { return round_up(conv_weights(conv->params), LINE_FLOATS); }

// Sums that are laid out like dw are totalled in dw itself.
int64_t gradient_parts_floats(const Conv *conv, const GradientParts *parts) {
    return (parts->is_transposed ? parts->at_once : parts->at_once - 1) * part_floats(conv);
}

// The parts that are computed together. Slot 0 holds the running total, which the very first part starts.
typedef struct Round {
    const Conv *conv;
    const GradientParts *parts;
    int64_t first_part, first_slot, end_slot;
} Round;

static float *slot_at(const Round *round, int64_t slot) {
    float *scratch = round->conv->cpu->shared_scratch.data;
    if (round->parts->is_transposed) return scratch + slot * part_floats(round->conv);
    return slot == 0 ? round->conv->w : scratch + (slot - 1) * part_floats(round->conv);
}

// A thread takes consecutive tasks. They share a part, whose pixels then stay in cache. But the last part may be short,
// so where there are few, each thread has some of every part.
static void part_task(const void *context, int64_t index, int thread) {
    const Round *round = context;
    const int64_t parts = round->end_slot - round->first_slot, tasks = round->parts->tasks;
    const bool are_few = parts <= round->conv->cpu->threads;
    const int64_t part = are_few ? index % parts : index / tasks, task = are_few ? index / parts : index % tasks;
    round->parts->task(round->conv, round->first_part + part, task, slot_at(round, round->first_slot + part), thread);
}

enum { ADDED_FLOATS = 4096 }; // of each slot, by one task

static void add_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Round *round = context;
    const int64_t first = task * ADDED_FLOATS, count = min64(ADDED_FLOATS, conv_weights(round->conv->params) - first);
    float *restrict total = slot_at(round, 0) + first;
    for (int64_t slot = 1; slot < round->end_slot; slot++) {
        const float *restrict part = slot_at(round, slot) + first;
        for (int64_t i = 0; i < count; i++) total[i] += part[i];
    }
}

enum { TRANSPOSED_FILTERS = 2 * LINE_FLOATS }; // by one task

static void transpose_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Round *round = context;
    const ConvParams *params = round->conv->params;
    const int64_t filters = params->groups * params->filters, first = task * TRANSPOSED_FILTERS;
    const int64_t filter_floats = params->channels * window_taps(&params->window);
    transpose_floats(round->conv->w + first * filter_floats, filter_floats, slot_at(round, 0) + first, filters,
                     filter_floats, min64(TRANSPOSED_FILTERS, filters - first));
}

void gradient_parts_run(const Conv *conv, const GradientParts *parts) {
    const ConvParams *params = conv->params;
    Pool *pool = conv->cpu->pool;
    Round round = {.conv = conv, .parts = parts};
    while (round.first_part < parts->count) {
        int64_t count = min64(parts->at_once - round.first_slot, parts->count - round.first_part);
        round.end_slot = round.first_slot + count;
        pool_run(pool, count * parts->tasks, part_task, &round);
        if (round.end_slot > 1) pool_run(pool, divide_up(conv_weights(params), ADDED_FLOATS), add_task, &round);
        round.first_part += count;
        round.first_slot = 1;
    }
    if (parts->is_transposed)
        pool_run(pool, divide_up(params->groups * params->filters, TRANSPOSED_FILTERS), transpose_task, &round);
}
