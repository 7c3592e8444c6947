// "Keep" and "Uniform". A thread runs Philox once, and its four words go to elements that lie 16 apart.

typedef struct Draw {
    uint32_t words[4];
    long first; // the element of the result that the first word is for, which may lie outside it
} Draw;

FUNCTION Draw own_draw(const RandomArguments *a, uint64_t seed, uint64_t step, uint64_t first_sample,
                       uint64_t node_key) {
    uint64_t start = first_sample * a->per_sample, own = thread_number();
    uint64_t serial = (start / 64 * 16 + own) & (~0UL >> 2);
    Draw draw = {{(uint32_t)serial, (uint32_t)(serial >> 32), (uint32_t)step, (uint32_t)node_key},
                 (long)(own / 16 * 64 + own % 16) - (long)(start % 64)};
    UNROLL for (uint32_t round = 0; round < 10; round++) {
        uint64_t first = 0xD2511F53UL * draw.words[0], second = 0xCD9E8D57UL * draw.words[2];
        draw.words[0] = (uint32_t)(second >> 32) ^ draw.words[1] ^ ((uint32_t)seed + round * 0x9E3779B9U);
        draw.words[1] = (uint32_t)second;
        draw.words[2] = (uint32_t)(first >> 32) ^ draw.words[3] ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85U);
        draw.words[3] = (uint32_t)first;
    }
    return draw;
}

// The host defines IS_MASK, and Result as the type of an element.
FUNCTION void draw_randomly(const RandomArguments a, LOCAL float *shared, GLOBAL const uint64_t *seed,
                            GLOBAL const uint64_t *step, GLOBAL const uint64_t *first_sample,
                            GLOBAL const uint64_t *node_key, GLOBAL Result *y) {
    Draw draw = own_draw(&a, *seed, *step, *first_sample, *node_key);
    UNROLL for (int word = 0; word < 4; word++) {
        long i = draw.first + 16 * word;
        if (i < 0 || i >= a.count) continue;
#if IS_MASK
        y[i] = draw.words[word] >= a.threshold;
#else
        y[i] = ((float)(draw.words[word] >> 9) + 0.5F) * 0x1p-23F;
#endif
    }
}
