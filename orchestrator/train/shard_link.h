// orchestrator/train/shard_link.h: carries out a program's messages to the other shards of its stage.
#pragma once

#include "comm/message.h"
#include "orchestrator/train/rank.h"

// Starts as {rank}.
typedef struct ShardLink {
    Rank *rank;
    LIST(Request) sends;
    const void *last_sent; // its host side is current
} ShardLink;

// For EVENT_SEND, EVENT_RECEIVE and EVENT_SENT.
void shard_link_send(ShardLink *link, const Event *event, Mirror tensor);
void shard_link_receive(ShardLink *link, const Event *event, Mirror tensor);
void shard_link_finish(ShardLink *link);
// Drives the sends along, without waiting.
void shard_link_poll(ShardLink *link);
