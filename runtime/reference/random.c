// Dropout's masks and uniform numbers, one element at a time.
#include "runtime/kernels/random.h"

#include "runtime/reference/reference.h"

// Turns a counter into random words, in place.
static void philox(uint32_t words[4], uint64_t seed) {
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t first = 0xD2511F53ULL * words[0], second = 0xCD9E8D57ULL * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ ((uint32_t)seed + round * 0x9E3779B9U);
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85U);
        words[3] = (uint32_t)first;
    }
}

// For element i of a result.
static uint32_t random_word(const uint64_t *settings, const uint64_t *node_key, int64_t per_sample, int64_t i) {
    uint64_t element = settings[RANDOM_FIRST_SAMPLE] * (uint64_t)per_sample + (uint64_t)i;
    uint64_t serial = element / 64 * 16 + element % 16;
    uint32_t words[] = {(uint32_t)serial, (uint32_t)(serial >> 32), (uint32_t)settings[RANDOM_STEP],
                        (uint32_t)*node_key};
    philox(words, settings[RANDOM_SEED]);
    return words[element / 16 % 4];
}

static void run_dropout_mask(const CpuLaunch *launch) {
    const DropoutMaskParams *params = launch->params;
    const uint64_t *settings = launch->data[DROPOUT_MASK_SETTINGS], *node_key = launch->data[DROPOUT_MASK_NODE_KEY];
    uint8_t *kept = launch->data[DROPOUT_MASK_RESULT];
    uint32_t threshold = params->ratio < 1 ? (uint32_t)(params->ratio * 0x1p32) : UINT32_MAX;
    for (int64_t i = 0; i < shape_count(params->shape); i++)
        kept[i] = random_word(settings, node_key, params->per_sample, i) >= threshold;
}

static void run_uniform(const CpuLaunch *launch) {
    const UniformParams *params = launch->params;
    const uint64_t *settings = launch->data[UNIFORM_SETTINGS], *node_key = launch->data[UNIFORM_NODE_KEY];
    float *result = launch->data[UNIFORM_RESULT];
    for (int64_t i = 0; i < shape_count(params->shape); i++)
        result[i] = ((float)(random_word(settings, node_key, params->per_sample, i) >> 9) + 0.5F) * 0x1p-23F;
}

const CpuKernel reference_random_kernels[] = {
    {.name = "Keep", .run = run_dropout_mask},
    {.name = "Uniform", .run = run_uniform},
    {0},
};
