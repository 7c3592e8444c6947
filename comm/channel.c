#include "comm/channel.h"

Channel channel_make(Group *group, int peer, int tag, int64_t capacity, void *memory) {
    return (Channel){
        .group = group, .peer = peer, .tag = tag, .capacity = round_up(capacity, CACHE_LINE), .memory = memory};
}

static void *buffer_for(const Channel *channel, int64_t message) {
    return channel->memory + message % CHANNEL_DEPTH * channel->capacity;
}

int64_t channel_next_buffer(Channel *channel) {
    request_wait(&channel->requests[channel->next % CHANNEL_DEPTH]);
    return channel->next % CHANNEL_DEPTH * channel->capacity;
}

void channel_send(Channel *channel, int64_t bytes) {
    if (!channel->capacity) return;
    channel->requests[channel->next % CHANNEL_DEPTH] =
        message_start_send(channel->group, channel->peer, channel->tag, buffer_for(channel, channel->next), bytes);
    channel->next++;
}

static void post_receive(Channel *channel, int64_t message) {
    if (!channel->capacity || !channel->unposted) return;
    channel->unposted--;
    channel->requests[message % CHANNEL_DEPTH] = message_start_receive(channel->group, channel->peer, channel->tag,
                                                                       buffer_for(channel, message), channel->capacity);
}

void channel_expect(Channel *channel, int64_t messages) {
    channel->unposted = messages;
    for (int i = 0; i < CHANNEL_DEPTH; i++) post_receive(channel, channel->next + i);
}

void channel_release(Channel *channel) { post_receive(channel, channel->next++); }

void channel_poll(Channel *channel) {
    for (int i = 0; i < CHANNEL_DEPTH; i++) request_done(&channel->requests[i]);
}

void channel_flush(Channel *channel) {
    for (int i = 0; i < CHANNEL_DEPTH; i++) request_wait(&channel->requests[i]);
}
