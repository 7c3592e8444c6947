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
    Pages memory;
    Request requests[CHANNEL_DEPTH];
    int64_t next;     // counts the messages that are done with
    int64_t unposted; // messages expected, for which there is no receive yet
} Channel;

Error *channel_open(Channel *channel, Group *group, int peer, int tag, int64_t capacity);
void channel_close(Channel *channel);

// Waits for the next buffer: for a sender until it is free, and for a receiver until it is full.
void *channel_buffer(Channel *channel);
void channel_send(Channel *channel, int64_t bytes);
// Starts receiving that many messages. The earlier ones must all have been released.
void channel_expect(Channel *channel, int64_t messages);
// The receiver is done with its buffer, which may now take a later message.
void channel_release(Channel *channel);

// Drives the transfers along, without waiting.
void channel_poll(Channel *channel);
// Waits until all that was sent has left.
void channel_flush(Channel *channel);
