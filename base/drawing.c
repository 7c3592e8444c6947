// Elements are drawn in pairs. Each pair has a SplitMix64 sequence of its own, which starts from the key and the pair's
// number.
#include "base/drawing.h"

#include <math.h>

#include "base/elementary.h"

typedef struct Pair {
    double at[2];
} Pair;

static const uint64_t INCREMENT = 0x9E3779B97F4A7C15U;

static uint64_t next_bits(uint64_t *state) {
    uint64_t bits = *state += INCREMENT;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

// Strictly between -1 and 1, and never 0.
static double around_zero(uint32_t bits) { return (bits + 0.5) * 0x1p-31 - 1; }

static Pair point_in_square(uint64_t *state) {
    uint64_t bits = next_bits(state);
    return (Pair){{around_zero((uint32_t)bits), around_zero((uint32_t)(bits >> 32))}};
}

// Marsaglia's polar method, which stretches a point of the unit disc.
static Pair normal_pair(uint64_t *state) {
    for (;;) {
        Pair point = point_in_square(state);
        double square = point.at[0] * point.at[0] + point.at[1] * point.at[1];
        if (square >= 1) continue;
        double stretch = sqrt(-2 * M_LN10 * elementary_log10(square) / square);
        return (Pair){{point.at[0] * stretch, point.at[1] * stretch}};
    }
}

static Pair unscaled_pair(const Drawing *drawing, int64_t number) {
    if (drawing->distribution == DISTRIBUTION_CONSTANT) return (Pair){{1, 1}};
    uint64_t counter = drawing->key + (uint64_t)number * INCREMENT, state = next_bits(&counter);
    return drawing->distribution == DISTRIBUTION_NORMAL ? normal_pair(&state) : point_in_square(&state);
}

void drawing_read(const Drawing *drawing, int64_t first, int64_t count, float *values) {
    Pair pair = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t place = first + i;
        if (i == 0 || place % 2 == 0) pair = unscaled_pair(drawing, place / 2);
        values[i] = (float)(drawing->scale * pair.at[place % 2]);
    }
}
