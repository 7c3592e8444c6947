// Dropout's masks and uniform numbers, a group of elements at a time.
#include "runtime/kernels/random.h"

#include <math.h>
#include <string.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

enum { COUNTERS = 16, GROUP = 4 * COUNTERS, ROUNDS = 10 };

// Philox's constants: the multipliers of a round, and what is added to the key after it.
static const uint32_t MULTIPLIER0 = 0xD2511F53U, MULTIPLIER1 = 0xCD9E8D57U;
static const uint32_t KEY_INCREMENT0 = 0x9E3779B9U, KEY_INCREMENT1 = 0xBB67AE85U;

// Hands out a task's random words, a group or less at a time.
typedef struct Draw {
    int64_t settings[RANDOM_SETTING_COUNT];
    uint32_t node_key;
    uint64_t first_element; // the number in the step of the result's element 0
    int64_t next, end;      // of the result's elements
} Draw;

static Draw draw_for_task(const void *settings, const int64_t *node_key, Shape shape, int64_t per_sample,
                          int64_t task) {
    Draw draw = {.node_key = (uint32_t)*node_key, .next = task * TASK_ELEMENTS};
    memcpy(draw.settings, settings, sizeof draw.settings);
    draw.first_element = (uint64_t)draw.settings[RANDOM_FIRST_SAMPLE] * (uint64_t)per_sample;
    draw.end = min64(shape_count(shape), draw.next + TASK_ELEMENTS);
    return draw;
}

static inline void draw_group(uint32_t *restrict words, uint64_t group, const int64_t *settings, uint32_t node_key) {
    for (int c = 0; c < COUNTERS; c++) {
        uint32_t x0 = (uint32_t)group * COUNTERS + (uint32_t)c, x1 = (uint32_t)(group * COUNTERS >> 32);
        uint32_t x2 = (uint32_t)settings[RANDOM_STEP], x3 = node_key;
        uint32_t key0 = (uint32_t)settings[RANDOM_SEED], key1 = (uint32_t)((uint64_t)settings[RANDOM_SEED] >> 32);
        UNROLL_FULLY
        for (int round = 0; round < ROUNDS; round++) {
            uint64_t first = (uint64_t)MULTIPLIER0 * x0, second = (uint64_t)MULTIPLIER1 * x2;
            x0 = (uint32_t)(second >> 32) ^ x1 ^ key0;
            x1 = (uint32_t)second;
            x2 = (uint32_t)(first >> 32) ^ x3 ^ key1;
            x3 = (uint32_t)first;
            key0 += KEY_INCREMENT0;
            key1 += KEY_INCREMENT1;
        }
        words[c] = x0;
        words[COUNTERS + c] = x1;
        words[2 * COUNTERS + c] = x2;
        words[3 * COUNTERS + c] = x3;
    }
}

typedef struct Part {
    int64_t first, count;
} Part;

// Draws the group of the next element, and moves on. A task may start and end inside a group, so this returns the part
// of the words that is the task's.
static inline Part draw_next(Draw *draw, uint32_t words[GROUP]) {
    uint64_t element = draw->first_element + (uint64_t)draw->next;
    Part part = {.first = (int64_t)(element % GROUP)};
    part.count = min64(GROUP - part.first, draw->end - draw->next);
    draw_group(words, element / GROUP, draw->settings, draw->node_key);
    draw->next += part.count;
    return part;
}

// An element is kept where its random word is at least the threshold.
static void mask_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const DropoutMaskParams *params = launch->params;
    Draw draw = draw_for_task(launch->data[DROPOUT_MASK_SETTINGS], launch->data[DROPOUT_MASK_NODE_KEY], params->shape,
                              params->per_sample, task);
    uint32_t threshold = (uint32_t)fmin(params->ratio * 0x1p32, UINT32_MAX);
    while (draw.next < draw.end) {
        uint8_t mask[GROUP], *result = (uint8_t *)launch->data[DROPOUT_MASK_RESULT] + draw.next;
        uint32_t words[GROUP];
        Part part = draw_next(&draw, words);
        for (int i = 0; i < GROUP; i++) mask[i] = words[i] >= threshold;
        memcpy(result, mask + part.first, (size_t)part.count);
    }
}

static void run_dropout_mask(const CpuLaunch *launch) {
    int64_t elements = shape_count(launch->views[DROPOUT_MASK_RESULT].shape);
    pool_run(launch->cpu->pool, divide_up(elements, TASK_ELEMENTS), mask_task, launch);
}

static void uniform_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const UniformParams *params = launch->params;
    Draw draw = draw_for_task(launch->data[UNIFORM_SETTINGS], launch->data[UNIFORM_NODE_KEY], params->shape,
                              params->per_sample, task);
    while (draw.next < draw.end) {
        float numbers[GROUP], *result = (float *)launch->data[UNIFORM_RESULT] + draw.next;
        uint32_t words[GROUP];
        Part part = draw_next(&draw, words);
        for (int i = 0; i < GROUP; i++) numbers[i] = ((float)(int32_t)(words[i] >> 9) + 0.5F) * 0x1p-23F;
        memcpy(result, numbers + part.first, (size_t)part.count * sizeof *result);
    }
}

static void run_uniform(const CpuLaunch *launch) {
    int64_t elements = shape_count(launch->views[UNIFORM_RESULT].shape);
    pool_run(launch->cpu->pool, divide_up(elements, TASK_ELEMENTS), uniform_task, launch);
}

const CpuKernel KERNEL_FAMILY(random)[] = {
    {.name = "Keep", .run = run_dropout_mask},
    {.name = "Uniform", .run = run_uniform},
    {0},
};
