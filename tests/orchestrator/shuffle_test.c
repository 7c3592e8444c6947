#include "orchestrator/data/shuffle.h"

#include <math.h>

#include "tests/support/support.h"

TestSuite(shuffle, .timeout = 30);

Test(shuffle, is_a_permutation) {
    static const int64_t counts[] = {1, 2, 3, 61, 255, 256, 257, 1000, 4097};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        bool *seen = ARENA_NEW(test_arena(), bool, counts[i]);
        int64_t distinct = 0;
        for (int64_t position = 0; position < counts[i]; position++) {
            int64_t sample = shuffled_sample(7, i, counts[i], position);
            cr_assert(sample >= 0 && sample < counts[i]);
            distinct += !seen[sample];
            seen[sample] = true;
        }
        cr_expect_eq(distinct, counts[i], "row %d", i);
    }
    cr_expect_geq(shuffled_sample(-1, 0, INT64_MAX, INT64_MAX - 1), 0);
}

// Pearson's statistic, in standard deviations from its mean, over bins that should be equally likely.
static double unevenness(const int *bins, int count, int draws) {
    double expected = (double)draws / count, sum = 0;
    for (int i = 0; i < count; i++) sum += pow(bins[i] - expected, 2) / expected;
    return fabs(sum - (count - 1)) / sqrt(2.0 * (count - 1));
}

Test(shuffle, every_order_of_four_is_as_likely) {
    enum { DRAWS = 4800 };
    int by_epoch[24] = {0}, by_seed[24] = {0};
    for (int draw = 0; draw < 2 * DRAWS; draw++) {
        int64_t order[4], number = 0;
        for (int i = 0; i < 4; i++) order[i] = shuffled_sample(draw % 2 ? 0 : draw, draw % 2 ? draw : 0, 4, i);
        for (int i = 0; i < 4; i++) {
            number *= 4 - i;
            for (int j = i + 1; j < 4; j++) number += order[j] < order[i];
        }
        (draw % 2 ? by_epoch : by_seed)[number]++;
    }
    cr_expect_lt(unevenness(by_epoch, 24, DRAWS), 4);
    cr_expect_lt(unevenness(by_seed, 24, DRAWS), 4);
}

Test(shuffle, neighbours_land_independently) {
    enum { COUNT = 60000, PARTS = 16 };
    int pairs[PARTS * PARTS] = {0};
    for (int64_t i = 0; i < COUNT; i += 2) {
        int64_t a = shuffled_sample(1, 2, COUNT, i), b = shuffled_sample(1, 2, COUNT, i + 1);
        pairs[a * PARTS / COUNT * PARTS + b * PARTS / COUNT]++;
    }
    cr_expect_lt(unevenness(pairs, PARTS * PARTS, COUNT / 2), 4);
}
