// Cuts, against a list of each element's owner.
#include "base/cut.h"

#include "tests/support/support.h"

TestSuite(cut, .timeout = 60);

Test(cut, the_parts_hold_each_element_once_and_in_order) {
    enum { MOST = 3 * 3 * 40 * 3 };
    for (int round = 0; round < 300; round++) {
        const int shards = 2 + (int)test_below(4);
        const int64_t period = shards + test_below(40 - shards);
        const Shape shape = SHAPE(1 + test_below(3), period * (1 + test_below(3)), 1 + test_below(3));
        const Cut cut = cut_evenly(1, period, shards, (const int64_t[]){4, 1});
        int holders[MOST] = {0};
        for (int shard = 0; shard < shards; shard++) {
            const Stripes stripes = cut_elements(cut, shape, shard), entries = cut_entries(cut, shard);
            const int64_t count = shape_count(cut_shape(cut, shape, shard));
            cr_assert(count > 0 && count <= shape_count(cut_shape(cut, shape, 0)));
            int64_t next = 0;
            for (int64_t i = 0; i < shape_count(shape); i++) {
                const int64_t entry = i / shape.dims[2] % period;
                cr_assert_eq(stripes_before(stripes, i), next);
                if (entry < entries.first || entry >= entries.first + entries.count) continue;
                cr_assert_eq(stripes_place(stripes, next++), i);
                holders[i]++;
            }
            cr_assert_eq(next, count);
        }
        for (int64_t i = 0; i < shape_count(shape); i++) cr_assert_eq(holders[i], 1);
    }
}

Test(cut, follows_a_reshape_that_keeps_its_units_whole) {
    const Cut fused = {.axis = 1, .shards = 2, .period = 6, .unit = 2};
    Cut heads;
    cr_assert(cut_reshape(fused, SHAPE(5, 18), SHAPE(5, 3, 3, 2), &heads));
    cr_expect(cut_equal(heads, (Cut){.axis = 2, .shards = 2, .period = 3, .unit = 1}));
    cr_expect_not(cut_reshape(fused, SHAPE(5, 18), SHAPE(5, 3, 2, 3), &heads));
}
