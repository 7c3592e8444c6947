// comm/lanes.h: the one order in which a step's gradients are summed, whatever the number of replicas.
//
// A step's micro-batches are cut into LANES of consecutive ones. A lane adds its gradients in order. The lanes' sums
// are then added by a binary tree: 0 + 1, 2 + 3, then pairs of pairs. Replicas get whole lanes, so the layout decides
// only who makes each addition. With 8 micro-batches in 4 lanes on 2 replicas:
//
//     micro-batch    g0  g1      g2  g3    |    g4  g5      g6  g7
//                     \  /        \  /     |     \  /        \  /
//     lane           lane 0      lane 1    |    lane 2      lane 3
//                        \        /        |        \        /
//                         (0 + 1)          |         (2 + 3)
//                 replica 0     \          |          /     replica 1
//                                `-- (0 + 1) + (2 + 3)                     made by the exchange
//
// A replica keeps its unfinished sums on a STACK of buffers, each as large as the gradient. Replica 0 does this:
//
//     micro-batch    buffer 0                  buffer 1    Accumulation
//     0              g0                                    target 0, count 0
//     1              g1 + g0                               target 0, count 1
//     2              g1 + g0                   g2          target 1, count 0
//     3              (g3 + g2) + (g1 + g0)                 target 0, count 2
//
// In general, micro-batch m of M goes to lane floor(m L / M), and lane l of L to replica floor(l R / L) of R. Where L
// is no power of two, a subtree that has no sibling on its right moves up unchanged.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct LaneTree {
    int64_t micro_batches, lanes;
} LaneTree;

// Passing replica == replicas gives one past the last replica's last.
int64_t first_lane(LaneTree tree, int replica, int replicas);
int64_t first_micro_batch(LaneTree tree, int replica, int replicas);

typedef struct Subtree {
    int64_t first, end; // lanes
} Subtree;

enum { DEEPEST_STACK = 128 };

// The finished subtrees over some consecutive lanes, left to right. Subtree i is in buffer i. Starts as {.lanes = n}.
typedef struct LaneStack {
    int64_t lanes;
    int count;
    Subtree subtrees[DEEPEST_STACK];
} LaneStack;

// Pushes the next subtree, and merges the top two for as long as they are siblings. Returns the number of merges.
int lane_stack_push(LaneStack *stack, Subtree subtree);
// The stack after lanes [first, end).
LaneStack lane_stack_over(int64_t lanes, int64_t first, int64_t end);
// How many buffers hold a replica's subtrees after its last micro-batch.
int finished_subtrees(LaneTree tree, int replica, int replicas);

// What to do with a micro-batch's gradient g:
// buffer[target] = g + buffer[target + count - 1] + ... + buffer[target], added from the left.
typedef struct Accumulation {
    int target, count;
    bool starts_lane; // the micro-batch is its lane's first
} Accumulation;

// Call it for each of a replica's micro-batches in turn.
Accumulation lane_stack_accumulate(LaneStack *stack, LaneTree tree, int64_t micro_batch);
// How many buffers the replica's accumulations write.
int lane_buffers(LaneTree tree, int replica, int replicas);
