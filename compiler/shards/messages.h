// compiler/shards/messages.h: what the shards of a stage tell each other, as nodes of one shard's graph.
//
// Every shard emits these in the same order, so its messages to another need no tags. Sending does not wait. The nodes
// still need their layouts, as any that emit.h makes.
#pragma once

#include "base/cut.h"
#include "compiler/ops/emit.h"

typedef struct Shard {
    Builder *b;
    int own, count;
} Shard;

// This shard's part of a tensor that it has whole.
Tensor *emit_part(Shard shard, Tensor *whole, Cut cut);
// All-gather: the whole tensor, which has that dense view, from each shard's part.
Tensor *emit_whole(Shard shard, Tensor *part, Cut cut, const View *whole);

// A RELAY hands a running result from shard to shard, each of which adds its own terms. The last one's result then goes
// round to all the others. That sends as much as an all-reduce in a ring, but keeps the order of a sum. The result is
// in blocks, so that a shard works on one block while the next shard has the block before:
//
//     shard 0    add a0   add a1   add a2            get r0   get r1   get r2
//     shard 1             add b0   add b1   add b2              where block i of the result is ri = (0 + ai) + bi
typedef struct Relay {
    int rounds; // times that it passes through all the shards
    int blocks;
    const View *block_views; // row-major
    // Gives the block with this shard's terms of that round added. `so_far` is NULL at the very start, and may be
    // overwritten.
    Tensor *(*add)(const void *context, int round, int block, Tensor *so_far);
    const void *context;
} Relay;

// Gives the finished blocks.
Tensor **emit_relay(Shard shard, const Relay *relay);
