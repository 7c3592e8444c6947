// comm/channel.h: a stream of messages between two pipeline stages, through a small ring of buffers, so that one
// message travels while the next is being computed.
#pragma once

#include "base/memory.h"
#include "comm/message.h"

enum { CHANNEL_DEPTH = 2 };

// One end. With a capacity of 0 it does nothing.
typedef struct Channel {
    Group *group;
    int peer, tag;
    int64_t capacity;
    char *memory;
    Request requests[CHANNEL_DEPTH];
    int64_t next;     // counts the messages that are done with
    int64_t unposted; // messages expected, for which there is no receive yet
} Channel;

// How much memory a channel needs for messages of up to `capacity` bytes.
static inline int64_t channel_bytes(int64_t capacity) { return CHANNEL_DEPTH * round_up(capacity, CACHE_LINE); }
// It borrows that much `memory`, and needs no closing.
Channel channel_make(Group *group, int peer, int tag, int64_t capacity, void *memory);

// Waits for the next buffer: for a sender until it is free, and for a receiver until it is full. Returns where it
// starts in the memory.
int64_t channel_next_buffer(Channel *channel);
void channel_send(Channel *channel, int64_t bytes);
// Starts receiving that many messages. The earlier ones must all have been released.
void channel_expect(Channel *channel, int64_t messages);
// The receiver is done with its buffer, which may now take a later message.
void channel_release(Channel *channel);

// Drives the transfers along, without waiting.
void channel_poll(Channel *channel);
// Waits until all that was sent has left.
void channel_flush(Channel *channel);
