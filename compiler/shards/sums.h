// compiler/shards/sums.h: nodes whose cut goes through a sum or a lookup, so that a part is not just a smaller node.
// Each gives the very bits of the whole node's kernel.
#pragma once

#include "compiler/shards/messages.h"

// `parts` are this shard's inputs, and `cuts` those of all the operands. It fills in the shard's outputs, or returns
// false for a node that is just a smaller one. `waiting` grows by the seconds that a relay keeps a shard idle.
bool emit_cut_sum(Shard shard, const Node *node, Tensor *const *parts, const Cut *cuts, Tensor **outputs,
                  double *waiting);
