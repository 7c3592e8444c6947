#include "orchestrator/train/shard_link.h"

void shard_link_send(ShardLink *link, const Event *event, Mirror tensor) {
    Rank *rank = link->rank;
    if (tensor.host != link->last_sent) mirror_download(rank->device, tensor, event->bytes);
    link->last_sent = tensor.host;
    rank_wait_for_device(rank);
    LIST_PUSH(&rank->arena, link->sends,
              message_start_send(rank->shards, event->subject, 0, tensor.host, event->bytes));
}

void shard_link_receive(ShardLink *link, const Event *event, Mirror tensor) {
    Rank *rank = link->rank;
    rank_wait_for_device(rank); // which may still be uploading what the host side held before
    message_receive(rank->shards, event->subject, 0, tensor.host, event->bytes);
    mirror_upload(rank->device, tensor, event->bytes);
}

void shard_link_finish(ShardLink *link) {
    while (link->sends.count) request_wait(&link->sends.items[--link->sends.count]);
    link->last_sent = NULL;
}

void shard_link_poll(ShardLink *link) {
    if (link->sends.count) request_done(&link->sends.items[link->sends.count - 1]);
}
