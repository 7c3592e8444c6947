#include "orchestrator/data/shuffle.h"

#include <assert.h>

// A Feistel network over halves of a few bits reaches too few permutations, and only even ones, so small counts walk
// through a larger domain. Changing these numbers changes every run's order.
enum { ROUNDS = 8, FEWEST_BITS = 8 };

// SplitMix64's step.
static uint64_t mix(uint64_t x) {
    x += 0x9E3779B97F4A7C15U;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return x ^ x >> 31;
}

// A bijection of [0, 2^bits): each round changes one half by a hash of the other.
static uint64_t feistel(const uint64_t keys[ROUNDS], int bits, uint64_t x) {
    int low_bits = bits / 2;
    uint64_t low_mask = ((uint64_t)1 << low_bits) - 1, high_mask = ((uint64_t)1 << (bits - low_bits)) - 1;
    uint64_t low = x & low_mask, high = x >> low_bits;
    for (int round = 0; round < ROUNDS; round += 2) {
        high ^= mix(keys[round] ^ low) & high_mask;
        low ^= mix(keys[round + 1] ^ high) & low_mask;
    }
    return high << low_bits | low;
}

int64_t shuffled_sample(int64_t seed, int64_t epoch, int64_t count, int64_t position) {
    assert(position >= 0 && position < count);
    uint64_t keys[ROUNDS], key = mix(mix((uint64_t)seed) ^ (uint64_t)epoch), sample = (uint64_t)position;
    for (int round = 0; round < ROUNDS; round++) keys[round] = mix(key + (uint64_t)round);
    int bits = FEWEST_BITS;
    while ((count - 1) >> bits) bits++;
    // Following the cycle until it is back inside [0, count) leaves a bijection of that range.
    do sample = feistel(keys, bits, sample);
    while (sample >= (uint64_t)count);
    return (int64_t)sample;
}
