#include "orchestrator/train/feed_transfer.h"

#include <string.h>

#include "comm/message.h"
#include "orchestrator/train/loader.h"

typedef struct FeedTransfer {
    Rank *rank;
    Dataset *dataset;
    int stream;
    FeedBuffer *buffer;
    const int64_t *is_read;   // by stage
    Pages wanted;             // the rows of one replica
    Pages own_rows, outgoing; // what this rank gives: the numbers and the values, replica after replica
    int64_t *given;           // where each replica's part of those starts
    int64_t *taken;           // where each rank's part of the buffer starts
    Request *requests;
    int request_count;
} FeedTransfer;

static int64_t most_rows(const Blueprint *blueprint, Split split, int replica) {
    return micro_batches_of(blueprint, split, replica).count * blueprint->job->batch.micro;
}

static Error *reserve(FeedTransfer *transfer, Split split) {
    const RankFacts *facts = &transfer->rank->facts;
    const Feed *feed = transfer->buffer->feed;
    int64_t longest = 0, all = 0;
    for (int replica = 0; replica < facts->blueprint->layout.replicas; replica++) {
        longest = max64(longest, most_rows(facts->blueprint, split, replica));
        all += most_rows(facts->blueprint, split, replica);
    }
    int64_t own = min64(all, feed->firsts[facts->rank + 1] - feed->firsts[facts->rank]);
    TRY(pages_reserve(&transfer->wanted, (size_t)longest * sizeof(int64_t)));
    TRY(pages_reserve(&transfer->own_rows, (size_t)own * sizeof(int64_t)));
    TRY(pages_reserve(&transfer->outgoing, (size_t)(own * feed_row_bytes(feed))));
    return feed_buffer_reserve(transfer->buffer, most_rows(facts->blueprint, split, facts->replica));
}

// A rank has planned only its own stage.
static const int64_t *find_readers(Rank *rank, Split split, int stream) {
    const Blueprint *blueprint = rank->blueprint;
    int64_t *is_read = ARENA_NEW(&rank->arena, int64_t, blueprint->layout.stages);
    for (int i = 0; i < blueprint->variants.count; i++) {
        const Variant *variant = blueprint->variants.items[i];
        if (variant->split == split && plan_programs(rank->plan, variant)->stream_offsets[stream] >= 0)
            is_read[rank->facts.stage] = true;
    }
    group_merge(rank->world, is_read, blueprint->layout.stages * (int64_t)sizeof *is_read);
    return is_read;
}

Error *feed_transfers_open(FeedTransfers *transfers, Rank *rank, Split split) {
    Dataset *dataset = rank->blueprint->data[split];
    Error *error = NULL;
    if (!dataset) return NULL;
    for (int i = 0; i < rank->job->data.streams.count; i++) {
        if (!dataset_feed_buffer(dataset, i)) continue;
        FeedTransfer *transfer = ARENA_NEW(&rank->arena, FeedTransfer, 1);
        *transfer = (FeedTransfer){rank, dataset, i, dataset_feed_buffer(dataset, i), find_readers(rank, split, i)};
        transfer->given = ARENA_NEW(&rank->arena, int64_t, rank->layout.replicas + 1);
        transfer->taken = ARENA_NEW(&rank->arena, int64_t, rank->facts.ranks + 1);
        transfer->requests = ARENA_NEW(&rank->arena, Request, 2 * rank->facts.ranks);
        LIST_PUSH(&rank->arena, transfers->streams, transfer);
        error = error_first(error, reserve(transfer, split));
    }
    return transfers->streams.count ? group_agree(rank->world, error) : NULL;
}

void feed_transfers_close(FeedTransfers *transfers) {
    for (int i = 0; i < transfers->streams.count; i++) {
        FeedTransfer *transfer = transfers->streams.items[i];
        pages_release(&transfer->wanted);
        pages_release(&transfer->own_rows);
        pages_release(&transfer->outgoing);
        feed_buffer_release(transfer->buffer);
    }
}

// Lists the rows of the batch that a replica computes on, in an order that both ends of a message follow.
static int64_t list_wanted(FeedTransfer *transfer, const Batch *batch, int replica) {
    const Blueprint *blueprint = transfer->rank->blueprint;
    MicroBatches range = micro_batches_of(blueprint, batch->split, replica);
    int64_t *rows = transfer->wanted.data, count = 0;
    for (int64_t i = 0; i < micro_batches_within(range, batch->micro_batches); i++) {
        MicroBatch micro = blueprint_micro_batch(blueprint, batch, nth_micro_batch(range, i));
        for (int64_t position = micro.first; position < micro.first + micro.samples; position++)
            rows[count++] =
                dataset_row(transfer->dataset, transfer->stream, blueprint_sample_at(blueprint, batch, position));
    }
    return count;
}

static void start_receiving(FeedTransfer *transfer, const Batch *batch) {
    const Rank *rank = transfer->rank;
    const Feed *feed = transfer->buffer->feed;
    int ranks = rank->facts.ranks;
    int64_t count = list_wanted(transfer, batch, rank->facts.replica), bytes = feed_row_bytes(feed);
    const int64_t *rows = transfer->wanted.data;
    int64_t *taken = memset(transfer->taken, 0, (size_t)(ranks + 1) * sizeof *taken);
    for (int64_t i = 0; i < count; i++) taken[part_holding(feed->firsts, ranks, rows[i]) + 1]++;
    for (int from = 0; from < ranks; from++) {
        if (taken[from + 1])
            transfer->requests[transfer->request_count++] = message_start_receive(
                rank->world, from, TAG_SAMPLES, (char *)transfer->buffer->values.data + taken[from] * bytes,
                taken[from + 1] * bytes);
        taken[from + 1] += taken[from];
    }
    feed_buffer_clear(transfer->buffer);
    for (int64_t i = 0; i < count; i++)
        feed_buffer_place(transfer->buffer, rows[i], taken[part_holding(feed->firsts, ranks, rows[i])]++);
}

// What the program fails to give goes as zeros, since the others are waiting; the step then ends before its update.
static void read_own_rows(FeedTransfer *transfer, const Batch *batch) {
    Rank *rank = transfer->rank;
    const Feed *feed = transfer->buffer->feed;
    const int64_t *rows = transfer->wanted.data, *held = feed->firsts + rank->facts.rank;
    int64_t *own = transfer->own_rows.data, count = 0;
    for (int replica = 0; replica < rank->layout.replicas; replica++) {
        for (int64_t i = 0, wanted = list_wanted(transfer, batch, replica); i < wanted; i++)
            if (rows[i] >= held[0] && rows[i] < held[1]) own[count++] = rows[i] - held[0];
        transfer->given[replica + 1] = count;
    }
    Error *error = count ? feed->read(feed->context, own, count, transfer->outgoing.data) : NULL;
    if (error) memset(transfer->outgoing.data, 0, (size_t)(count * feed_row_bytes(feed)));
    rank_defer_error(rank, error);
}

static void start_sending(FeedTransfer *transfer) {
    const Rank *rank = transfer->rank;
    int64_t bytes = feed_row_bytes(transfer->buffer->feed);
    for (int replica = 0; replica < rank->layout.replicas; replica++) {
        int64_t first = transfer->given[replica], count = transfer->given[replica + 1] - first;
        if (!count) continue;
        for (int stage = 0; stage < rank->layout.stages; stage++)
            for (int shard = 0; shard < rank->layout.shards && transfer->is_read[stage]; shard++)
                transfer->requests[transfer->request_count++] =
                    message_start_send(rank->world, rank_of(rank->layout, replica, stage) + shard, TAG_SAMPLES,
                                       (char *)transfer->outgoing.data + first * bytes, count * bytes);
    }
}

void feed_transfers_run(FeedTransfers *transfers, const Batch *batch) {
    for (int i = 0; i < transfers->streams.count; i++) {
        FeedTransfer *transfer = transfers->streams.items[i];
        Activity before = rank_switch_activity(transfer->rank, TIME_DATA);
        if (transfer->is_read[transfer->rank->facts.stage]) start_receiving(transfer, batch);
        read_own_rows(transfer, batch);
        start_sending(transfer);
        while (transfer->request_count) request_wait(&transfer->requests[--transfer->request_count]);
        rank_switch_activity(transfer->rank, before);
    }
}
