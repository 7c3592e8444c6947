#include "comm/channel.h"

Error *channel_open(Channel *channel, Group *group, int peer, int tag, int64_t capacity) {
    *channel = (Channel){group, peer, tag, round_up(capacity, CACHE_LINE)};
    return capacity ? pages_reserve(&channel->memory, (size_t)(CHANNEL_DEPTH * channel->capacity)) : NULL;
}

void channel_close(Channel *channel) { pages_release(&channel->memory); }

static void *buffer_for(const Channel *channel, int64_t message) {
    return (char *)channel->memory.data + message % CHANNEL_DEPTH * channel->capacity;
}

void *channel_buffer(Channel *channel) {
    if (!channel->capacity) return NULL;
    request_wait(&channel->requests[channel->next % CHANNEL_DEPTH]);
    return buffer_for(channel, channel->next);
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
