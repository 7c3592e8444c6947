// comm/lanes.h: the one order in which a step's gradients are summed, whatever the number of replicas.
//
// Micro-batch m of M goes to lane floor(m L / M), and lane l to replica floor(l R / L). A lane sums in order. Lanes
// are summed by a binary tree: (0+1), (2+3), then pairs of pairs; a subtree without a right neighbour waits.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct LaneTree {
    int64_t micro_batches, lanes;
} LaneTree;

// With replica == replicas, these give the end of the last.
int64_t first_lane(LaneTree tree, int replica, int replicas);
int64_t first_micro_batch(LaneTree tree, int replica, int replicas);

typedef struct Subtree {
    int64_t first, end; // lanes
} Subtree;

// Finished subtrees over a run of lanes, left to right. Start it as {lanes}.
enum { DEEPEST_STACK = 128 };
typedef struct LaneStack {
    int64_t lanes;
    int count;
    Subtree subtrees[DEEPEST_STACK];
} LaneStack;

// Pushes the next subtree and merges it with its left neighbours as far as the tree allows. Returns how many.
int lane_stack_push(LaneStack *stack, Subtree subtree);
// The stack after lanes [first, end).
LaneStack lane_stack_over(int64_t lanes, int64_t first, int64_t end);

// What to do with a micro-batch's gradient g, given a buffer for each entry of the stack:
// buffer[target] = g + buffer[target + count - 1] + ... + buffer[target], added from the left.
typedef struct Fold {
    int target, count;
    bool starts_lane; // the micro-batch is its lane's first
} Fold;

// Call it for each of a replica's micro-batches in turn.
Fold lane_stack_fold(LaneStack *stack, LaneTree tree, int64_t micro_batch);
// How many buffers the replica's folds write.
int lane_buffers(LaneTree tree, int replica, int replicas);
