// Dropout's masks, a group of elements at a time.
#include "runtime/kernels/random.h"

#include <math.h>
#include <string.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

enum { COUNTERS = 16, GROUP = 4 * COUNTERS, ROUNDS = 10 };

// Philox's constants: the multipliers of a round, and what is added to the key after it.
static const uint32_t MULTIPLIER0 = 0xD2511F53U, MULTIPLIER1 = 0xCD9E8D57U;
static const uint32_t KEY_INCREMENT0 = 0x9E3779B9U, KEY_INCREMENT1 = 0xBB67AE85U;

// An element is kept where its random word is at least the threshold.
static void draw_group(uint8_t *mask, uint64_t group, const int64_t *settings, uint32_t node_key, uint32_t threshold) {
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
        mask[c] = x0 >= threshold;
        mask[COUNTERS + c] = x1 >= threshold;
        mask[2 * COUNTERS + c] = x2 >= threshold;
        mask[3 * COUNTERS + c] = x3 >= threshold;
    }
}

static void mask_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const DropoutMaskParams *params = launch->params;
    int64_t settings[RANDOM_SETTING_COUNT];
    memcpy(settings, launch->data[DROPOUT_MASK_SETTINGS], sizeof settings);
    uint32_t node_key = (uint32_t)(*(const int64_t *)launch->data[DROPOUT_MASK_NODE_KEY]);
    uint32_t threshold = (uint32_t)fmin(params->ratio * 0x1p32, UINT32_MAX);
    int64_t i = task * TASK_ELEMENTS, end = min64(shape_count(params->shape), i + TASK_ELEMENTS);
    while (i < end) {
        // The task may start and end inside a group.
        uint64_t element = (uint64_t)settings[RANDOM_FIRST_SAMPLE] * (uint64_t)params->per_sample + (uint64_t)i;
        int64_t skipped = (int64_t)(element % GROUP), count = min64(GROUP - skipped, end - i);
        uint8_t mask[GROUP];
        draw_group(mask, element / GROUP, settings, node_key, threshold);
        memcpy((uint8_t *)launch->data[DROPOUT_MASK_RESULT] + i, mask + skipped, (size_t)count);
        i += count;
    }
}

static void run_dropout_mask(const CpuLaunch *launch) {
    int64_t elements = shape_count(launch->views[DROPOUT_MASK_RESULT].shape);
    pool_run(launch->cpu->pool, divide_up(elements, TASK_ELEMENTS), mask_task, launch);
}

const CpuKernel KERNEL_FAMILY(random)[] = {
    {.name = "Keep", .run = run_dropout_mask},
    {0},
};
