// orchestrator/data/shuffle.h: the order of an epoch's samples, in constant memory.
#pragma once

#include <stdint.h>

// The sample at `position` of a permutation of [0, count) that depends on the seed and the epoch alone.
int64_t shuffled_sample(int64_t seed, int64_t epoch, int64_t count, int64_t position);
