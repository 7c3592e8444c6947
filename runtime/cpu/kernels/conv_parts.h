// runtime/cpu/kernels/conv_parts.h: a weight gradient as a sum of parts, each over some of the pixels.
//
// Threads compute a few parts at a time, at the start of shared scratch, and those are then added in order.
#pragma once

#include "runtime/cpu/kernels/conv.h"

#define gradient_parts_plan FOR_THIS_SET(gradient_parts_plan)
#define gradient_parts_floats FOR_THIS_SET(gradient_parts_floats)
#define gradient_parts_run FOR_THIS_SET(gradient_parts_run)

// Writes one task's share of a part's `sums`.
typedef void PartTask(const Conv *conv, int64_t part, int64_t task, float *sums, int thread);

typedef struct GradientParts {
    PartTask *task;
    int64_t count, tasks; // of parts, and for each of them
    bool is_transposed;   // whether the sums are [channels, taps, all the filters], and not laid out like dw
    int64_t at_once;      // parts in memory, the running total among them; set by gradient_parts_plan
} GradientParts;

void gradient_parts_plan(const Conv *conv, GradientParts *parts);
// What they take of shared scratch.
int64_t gradient_parts_floats(const Conv *conv, const GradientParts *parts);
void gradient_parts_run(const Conv *conv, const GradientParts *parts);

// Whether so many tasks in all keep the threads evenly busy.
static inline bool are_enough_tasks(const Conv *conv, int64_t tasks) {
    return tasks > 3 * (int64_t)(conv->cpu->threads - 1);
}
