// The lane tree, as properties over the numbers of micro-batches, lanes and replicas.
#include "comm/lanes.h"

#include "tests/support/naive_sum.h"
#include "tests/support/support.h"

TestSuite(lanes, .timeout = 60);

enum { MOST_MICRO_BATCHES = 40 };

static bool shares_follow_the_formulas(LaneTree tree, int replicas) {
    bool follow =
        first_micro_batch(tree, 0, replicas) == 0 && first_micro_batch(tree, replicas, replicas) == tree.micro_batches;
    for (int r = 0; r < replicas; r++) {
        int64_t first = first_micro_batch(tree, r, replicas), end = first_micro_batch(tree, r + 1, replicas);
        follow &= first < end && first * tree.lanes / tree.micro_batches == first_lane(tree, r, replicas);
        for (int64_t m = first; m < end; m++)
            follow &= m * tree.lanes / tree.micro_batches * replicas / tree.lanes == r;
    }
    return follow;
}

// Accumulates a replica's micro-batches, and merges its finished subtrees into those of the replicas before it.
static void add_replica(LaneTree tree, int replica, int replicas, int element, LaneStack *all, float *sums) {
    LaneStack own = {tree.lanes};
    float buffers[DEEPEST_STACK] = {0};
    int written = 0;
    for (int64_t m = first_micro_batch(tree, replica, replicas); m < first_micro_batch(tree, replica + 1, replicas);
         m++) {
        Accumulation accumulation = lane_stack_accumulate(&own, tree, m);
        float sum = test_gradient(m, element);
        for (int i = accumulation.count - 1; i >= 0; i--) sum += buffers[accumulation.target + i];
        buffers[accumulation.target] = sum;
        written = max_int(written, accumulation.target + 1);
    }
    if (written != lane_buffers(tree, replica, replicas)) cr_assert_fail("%d buffers were written", written);
    for (int i = 0; i < own.count; i++) {
        int top = all->count;
        sums[top] = buffers[i];
        for (int merges = lane_stack_push(all, own.subtrees[i]); merges && top; merges--, top--)
            sums[top - 1] += sums[top];
    }
}

static bool sums_like_the_naive_tree(LaneTree tree, int replicas, int element) {
    LaneStack all = {tree.lanes};
    float sums[DEEPEST_STACK] = {0};
    for (int r = 0; r < replicas; r++) add_replica(tree, r, replicas, element, &all, sums);
    return all.count == 1 && sums[0] == naive_sum(tree.micro_batches, tree.lanes, 0, tree.lanes, element);
}

Test(lanes, any_number_of_replicas_sums_in_the_naive_order) {
    for (int micro_batches = 1; micro_batches <= MOST_MICRO_BATCHES; micro_batches++) {
        for (int lanes = 1; lanes <= micro_batches; lanes++) {
            LaneTree tree = {micro_batches, lanes};
            int replicas = 1;
            while (replicas <= lanes && shares_follow_the_formulas(tree, replicas) &&
                   sums_like_the_naive_tree(tree, replicas, 2 * replicas) &&
                   sums_like_the_naive_tree(tree, replicas, 2 * replicas + 1))
                replicas++;
            cr_assert_gt(replicas, lanes, "%d micro-batches, %d lanes, %d replicas", micro_batches, lanes, replicas);
        }
    }
}

// Otherwise the test above could not fail.
Test(lanes, the_order_shows_in_the_bits) {
    int differing = 0;
    for (int element = 0; element < 100; element++)
        differing += naive_sum(8, 8, 0, 8, element) != naive_sum(8, 1, 0, 1, element);
    cr_expect_gt(differing, 25);
}

Test(lanes, a_replica_needs_logarithmically_many_buffers) {
    static const struct {
        LaneTree tree;
        int buffers;
    } cases[] = {{{64, 1}, 1}, {{2, 2}, 1}, {{4, 2}, 2}, {{8, 8}, 3}, {{16, 8}, 4}, {{1024, 1024}, 10}};
    for (int i = 0; i < COUNT_OF(cases); i++)
        cr_expect_eq(lane_buffers(cases[i].tree, 0, 1), cases[i].buffers, "row %d", i);
}
