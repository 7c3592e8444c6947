// Dropout's masks, from Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
//
// Elements are numbered through the whole step's samples. Each group of GROUP comes from 16 counters
// (number, number >> 32, step, node) under the key (seed, seed >> 32): word w of counter c decides element 16 w + c.
#include "runtime/kernels/random.h"

#include <math.h>
#include <string.h>

#include "runtime/cpu/kernels/families.h"
#include "runtime/cpu/kernels/vector.h"

enum { COUNTERS = 16, GROUP = 4 * COUNTERS, ROUNDS = 10 };

static void decide_group(uint8_t *keep, uint64_t group, const int64_t *random, uint32_t node, uint32_t threshold) {
    for (int c = 0; c < COUNTERS; c++) {
        uint32_t x0 = (uint32_t)group * COUNTERS + (uint32_t)c, x1 = (uint32_t)(group * COUNTERS >> 32);
        uint32_t x2 = (uint32_t)random[1], x3 = node;
        uint32_t key0 = (uint32_t)random[0], key1 = (uint32_t)((uint64_t)random[0] >> 32);
        UNROLL_FULLY
        for (int round = 0; round < ROUNDS; round++, key0 += 0x9E3779B9U, key1 += 0xBB67AE85U) {
            uint64_t first = (uint64_t)0xD2511F53U * x0, second = (uint64_t)0xCD9E8D57U * x2;
            x0 = (uint32_t)(second >> 32) ^ x1 ^ key0;
            x1 = (uint32_t)second;
            x2 = (uint32_t)(first >> 32) ^ x3 ^ key1;
            x3 = (uint32_t)first;
        }
        keep[c] = x0 >= threshold;
        keep[COUNTERS + c] = x1 >= threshold;
        keep[2 * COUNTERS + c] = x2 >= threshold;
        keep[3 * COUNTERS + c] = x3 >= threshold;
    }
}

static void keep_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const CpuLaunch *launch = context;
    const DropoutMaskParams *params = launch->params;
    int64_t random[3], end = min64(shape_count(params->shape), (task + 1) * TASK_ELEMENTS);
    memcpy(random, launch->data[0], sizeof random);
    uint32_t node = (uint32_t)((const int64_t *)launch->data[1])[0];
    uint32_t threshold = (uint32_t)fmin(params->ratio * 0x1p32, UINT32_MAX);
    for (int64_t i = task * TASK_ELEMENTS; i < end;) {
        uint64_t element = (uint64_t)random[2] * (uint64_t)params->per_sample + (uint64_t)i;
        int64_t skipped = (int64_t)(element % GROUP), count = min64(GROUP - skipped, end - i);
        uint8_t keep[GROUP];
        decide_group(keep, element / GROUP, random, node, threshold);
        memcpy((uint8_t *)launch->data[2] + i, keep + skipped, (size_t)count);
        i += count;
    }
}

static void run_keep(const CpuLaunch *launch) {
    pool_run(launch->cpu->pool, divide_up(shape_count(launch->views[2].shape), TASK_ELEMENTS), keep_task, launch);
}

const CpuKernel KERNEL_FAMILY(random)[] = {{"Keep", .run = run_keep}, {0}};
