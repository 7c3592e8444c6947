// compiler/shards/rules.h: how a cut (see base/cut.h) passes through each primitive.
//
// A rule gives each axis of each operand a ROLE, and axes of one role are cut together. In a product [m, k] x [k, n],
// a cut of k goes through both factors and leaves the result whole. An operand that has no axis of the role is whole,
// and so is all of a node that has no rule. These cuts change no bit, since no sum crosses them; those of sums are
// worked out in shards/sums.c.
#pragma once

#include "base/cut.h"
#include "compiler/graph/op.h"

// Whether a shard can compute its part of the node with that operand so cut. If so, `cuts` gets those of all its inputs
// and outputs.
bool spread_cut(const Node *node, int operand, Cut cut, Cut *cuts);

// The cuts of a node's operands under which the least must be sent. `given` has its inputs' present cuts, and `wanted`
// the one that its first output is needed in. All are whole where nothing is cut, or no rule fits.
void choose_node_cuts(Builder *b, const Node *node, const Cut *given, Cut wanted, Cut *cuts);

// A cut of a product's columns or of a convolution's channels, for a node whose inputs suggest none.
Cut usual_output_cut(const Node *node, int shards);
// One for a table's rows or a product's columns, which may become the classes of a loss.
Cut usual_cut(int64_t axis, int64_t period, int shards);

// Whether some input is cut and the first output is not. Then the shards must finish a sum together.
bool cuts_a_sum(const Node *node, const Cut *cuts);
// Makes a copy of the node's params those of a shard's part.
void fit_params(const Node *node, const Cut *cuts, int shard, void *params);
