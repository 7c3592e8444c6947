#include "orchestrator/train/delivery.h"

#include <string.h>

#include "comm/message.h"
#include "orchestrator/train/feeder.h"

typedef struct Delivery {
    Rank *rank;
    Dataset *dataset;
    int stream;
    Shelf *shelf;
    const int64_t *is_read;   // by stage
    Pages wanted;             // the rows of one replica
    Pages own_rows, outgoing; // what this rank gives: the numbers and the values, replica after replica
    int64_t *given;           // where each replica's part of those starts
    int64_t *taken;           // where each rank's part of the shelf starts
    Request *requests;
    int request_count;
} Delivery;

static int64_t most_rows(const Blueprint *blueprint, Split split, int replica) {
    Route route = route_of(blueprint, split, replica, 1, 1);
    return divide_up(max64(route.end - route.first, 0), route.stride) * blueprint->job->batch.micro;
}

static Error *reserve(Delivery *delivery, Split split) {
    const RankFacts *facts = &delivery->rank->facts;
    const Supply *supply = delivery->shelf->supply;
    int64_t longest = 0, all = 0;
    for (int replica = 0; replica < facts->blueprint->replicas; replica++) {
        longest = max64(longest, most_rows(facts->blueprint, split, replica));
        all += most_rows(facts->blueprint, split, replica);
    }
    int64_t own = min64(all, supply->firsts[facts->rank + 1] - supply->firsts[facts->rank]);
    TRY(pages_reserve(&delivery->wanted, (size_t)longest * sizeof(int64_t)));
    TRY(pages_reserve(&delivery->own_rows, (size_t)own * sizeof(int64_t)));
    TRY(pages_reserve(&delivery->outgoing, (size_t)(own * supply_row_bytes(supply))));
    return shelf_reserve(delivery->shelf, most_rows(facts->blueprint, split, facts->replica));
}

// A rank has planned only its own stage.
static const int64_t *find_readers(Rank *rank, Split split, int stream) {
    const Blueprint *blueprint = rank->blueprint;
    int64_t *is_read = ARENA_NEW(&rank->arena, int64_t, blueprint->stages);
    Variant full = split == SPLIT_TRAIN ? TRAIN_FULL : EVAL_FULL;
    for (Variant variant = full; variant <= full + 1; variant++)
        if (blueprint->has[variant] && rank->plan->programs[variant].stream_offsets[stream] >= 0)
            is_read[rank->facts.stage] = true;
    group_merge(rank->world, is_read, blueprint->stages * (int64_t)sizeof *is_read);
    return is_read;
}

Error *deliveries_open(Deliveries *deliveries, Rank *rank, Split split) {
    Dataset *dataset = rank->blueprint->data[split];
    Error *error = NULL;
    for (int i = 0; dataset && i < rank->job->data.streams.count; i++) {
        if (!dataset_shelf(dataset, i)) continue;
        Delivery *delivery = ARENA_NEW(&rank->arena, Delivery, 1);
        *delivery = (Delivery){rank, dataset, i, dataset_shelf(dataset, i), find_readers(rank, split, i)};
        delivery->given = ARENA_NEW(&rank->arena, int64_t, rank->blueprint->replicas + 1);
        delivery->taken = ARENA_NEW(&rank->arena, int64_t, rank->facts.ranks + 1);
        delivery->requests = ARENA_NEW(&rank->arena, Request, 2 * rank->facts.ranks);
        LIST_PUSH(&rank->arena, deliveries->streams, delivery);
        error = error_first(error, reserve(delivery, split));
    }
    return deliveries->streams.count ? group_agree(rank->world, error) : NULL;
}

void deliveries_close(Deliveries *deliveries) {
    for (int i = 0; i < deliveries->streams.count; i++) {
        Delivery *delivery = deliveries->streams.items[i];
        pages_release(&delivery->wanted);
        pages_release(&delivery->own_rows);
        pages_release(&delivery->outgoing);
        shelf_release(delivery->shelf);
    }
}

// Lists the rows of the batch that a replica computes on, in an order that both ends of a message follow.
static int64_t list_wanted(Delivery *delivery, const Batch *batch, int replica) {
    const Blueprint *blueprint = delivery->rank->blueprint;
    Route route = route_of(blueprint, batch->split, replica, 1, 1);
    int64_t *rows = delivery->wanted.data, count = 0;
    for (int64_t m = route.first; m < min64(route.end, batch->micro_batches); m += route.stride) {
        MicroBatch micro = blueprint_micro_batch(blueprint, batch, m);
        for (int64_t position = micro.first; position < micro.first + micro.samples; position++)
            rows[count++] = dataset_row(delivery->dataset, delivery->stream, sample_at(blueprint, batch, position));
    }
    return count;
}

static void start_receiving(Delivery *delivery, const Batch *batch) {
    const Rank *rank = delivery->rank;
    const Supply *supply = delivery->shelf->supply;
    int ranks = rank->facts.ranks;
    int64_t count = list_wanted(delivery, batch, rank->facts.replica), bytes = supply_row_bytes(supply);
    const int64_t *rows = delivery->wanted.data;
    int64_t *taken = memset(delivery->taken, 0, (size_t)(ranks + 1) * sizeof *taken);
    for (int64_t i = 0; i < count; i++) taken[part_holding(supply->firsts, ranks, rows[i]) + 1]++;
    for (int from = 0; from < ranks; from++) {
        if (taken[from + 1])
            delivery->requests[delivery->request_count++] = message_start_receive(
                rank->world, from, TAG_SAMPLES, (char *)delivery->shelf->values.data + taken[from] * bytes,
                taken[from + 1] * bytes);
        taken[from + 1] += taken[from];
    }
    shelf_clear(delivery->shelf);
    for (int64_t i = 0; i < count; i++)
        shelf_place(delivery->shelf, rows[i], taken[part_holding(supply->firsts, ranks, rows[i])]++);
}

// What the program fails to give goes as zeros, since the others are waiting; the step then ends before its update.
static void read_own_rows(Delivery *delivery, const Batch *batch) {
    Rank *rank = delivery->rank;
    const Supply *supply = delivery->shelf->supply;
    const int64_t *rows = delivery->wanted.data, *held = supply->firsts + rank->facts.rank;
    int64_t *own = delivery->own_rows.data, count = 0;
    for (int replica = 0; replica < rank->blueprint->replicas; replica++) {
        for (int64_t i = 0, wanted = list_wanted(delivery, batch, replica); i < wanted; i++)
            if (rows[i] >= held[0] && rows[i] < held[1]) own[count++] = rows[i] - held[0];
        delivery->given[replica + 1] = count;
    }
    Error *error = count ? supply->read(supply->context, own, count, delivery->outgoing.data) : NULL;
    if (error) memset(delivery->outgoing.data, 0, (size_t)(count * supply_row_bytes(supply)));
    rank_note(rank, error);
}

static void start_sending(Delivery *delivery) {
    const Rank *rank = delivery->rank;
    int64_t bytes = supply_row_bytes(delivery->shelf->supply);
    for (int replica = 0; replica < rank->blueprint->replicas; replica++) {
        int64_t first = delivery->given[replica], count = delivery->given[replica + 1] - first;
        for (int stage = 0; count && stage < rank->blueprint->stages; stage++)
            if (delivery->is_read[stage])
                delivery->requests[delivery->request_count++] =
                    message_start_send(rank->world, rank_of(rank->blueprint, replica, stage), TAG_SAMPLES,
                                       (char *)delivery->outgoing.data + first * bytes, count * bytes);
    }
}

void deliver(Deliveries *deliveries, const Batch *batch) {
    for (int i = 0; i < deliveries->streams.count; i++) {
        Delivery *delivery = deliveries->streams.items[i];
        Activity before = rank_turn_to(delivery->rank, TIME_DATA);
        if (delivery->is_read[delivery->rank->facts.stage]) start_receiving(delivery, batch);
        read_own_rows(delivery, batch);
        start_sending(delivery);
        while (delivery->request_count) request_wait(&delivery->requests[--delivery->request_count]);
        rank_turn_to(delivery->rank, before);
    }
}
