#include "comm/lanes.h"

#include "base/memory.h"

int64_t first_lane(LaneTree tree, int replica, int replicas) { return divide_up(replica * tree.lanes, replicas); }

static int64_t start_of_lane(LaneTree tree, int64_t lane) { return divide_up(lane * tree.micro_batches, tree.lanes); }

int64_t first_micro_batch(LaneTree tree, int replica, int replicas) {
    return start_of_lane(tree, first_lane(tree, replica, replicas));
}

static bool are_siblings(Subtree left, Subtree right, int64_t lanes) {
    int64_t width = left.end - left.first;
    return left.first % (2 * width) == 0 && right.end == min64(left.end + width, lanes);
}

int lane_stack_push(LaneStack *stack, Subtree subtree) {
    int merges = 0;
    while (stack->count && are_siblings(stack->subtrees[stack->count - 1], subtree, stack->lanes)) {
        stack->count--;
        subtree.first = stack->subtrees[stack->count].first;
        merges++;
    }
    stack->subtrees[stack->count++] = subtree;
    return merges;
}

LaneStack lane_stack_over(int64_t lanes, int64_t first, int64_t end) {
    LaneStack stack = {.lanes = lanes};
    for (int64_t lane = first; lane < end; lane++) lane_stack_push(&stack, (Subtree){.first = lane, .end = lane + 1});
    return stack;
}

int finished_subtrees(LaneTree tree, int replica, int replicas) {
    return lane_stack_over(tree.lanes, first_lane(tree, replica, replicas), first_lane(tree, replica + 1, replicas))
        .count;
}

Accumulation lane_stack_accumulate(LaneStack *stack, LaneTree tree, int64_t micro_batch) {
    int64_t lane = micro_batch * tree.lanes / tree.micro_batches;
    bool starts_lane = micro_batch == start_of_lane(tree, lane);
    bool ends_lane = micro_batch + 1 == start_of_lane(tree, lane + 1);
    // The lane's own sum lies just above the finished subtrees.
    Accumulation accumulation = {.target = stack->count, .count = starts_lane ? 0 : 1, .starts_lane = starts_lane};
    if (ends_lane) {
        int merges = lane_stack_push(stack, (Subtree){.first = lane, .end = lane + 1});
        accumulation.target -= merges;
        accumulation.count += merges;
    }
    return accumulation;
}

int lane_buffers(LaneTree tree, int replica, int replicas) {
    LaneStack stack = {.lanes = tree.lanes};
    int64_t first = first_micro_batch(tree, replica, replicas), end = first_micro_batch(tree, replica + 1, replicas);
    int buffers = 1;
    for (int64_t m = first; m < end; m++) buffers = max_int(buffers, lane_stack_accumulate(&stack, tree, m).target + 1);
    return buffers;
}
