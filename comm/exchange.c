#include "comm/exchange.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "comm/lanes.h"
#include "comm/liveness.h"
#include "comm/message.h"
#include "comm/shared.h"

// `factor` replicas, `distance` apart, divide `whole`; this one is number `own` among them.
typedef struct Split {
    int factor, distance, own;
    Span whole;
} Split;

typedef struct Transfer {
    int peer;
    bool sends;
    float *data;
    int64_t count;
    Request request;
} Transfer;

typedef struct Addition {
    float *sum, *left, *right;
} Addition;

// All that a round does is settled when the exchange opens.
typedef struct Round {
    Split split;
    Pages received;
    LIST(Transfer) transfers;
    LIST(Addition) additions;
} Round;

enum { MOST_ROUNDS = 32, IDLE = -1 };

typedef struct Progress {
    Round rounds[MOST_ROUNDS];
    int round; // the one under way: IDLE before the first, and round_count after the last
} Progress;

struct Exchange {
    Arena arena;
    ExchangeSpec spec;
    int replica, neighbours, round_count;
    Progress *buckets;
    int under_way;
    SharedMemory counters; // each neighbour's: how often it has started each bucket, and then how often it has gathered
    Request *requests;     // for gathering
};

static Span part_of(const Split *split, int64_t block, int index) {
    int64_t blocks = split->whole.count / block, first = blocks * index / split->factor;
    return (Span){split->whole.first + first * block, (blocks * (index + 1) / split->factor - first) * block};
}

static int peer_of(const Exchange *exchange, const Split *split, int index) {
    return exchange->replica + (index - split->own) * split->distance;
}

static int plan_splits(Span span, int64_t block, int replica, int replicas, int neighbours, Split splits[MOST_ROUNDS]) {
    int count = 0;
    for (int distance = 1; distance < replicas; distance *= splits[count++].factor) {
        int factor = distance == 1 && neighbours > 1 ? neighbours : 2;
        while (replicas / distance % factor) factor++;
        splits[count] = (Split){factor, distance, replica / distance % factor, span};
        span = part_of(&splits[count], block, splits[count].own);
    }
    return count;
}

Span exchange_slice(Span span, int64_t block, int replica, int replicas, int neighbours) {
    Split splits[MOST_ROUNDS];
    int count = plan_splits(span, block, replica, replicas, neighbours, splits);
    return count ? part_of(&splits[count - 1], block, splits[count - 1].own) : span;
}

static bool is_shared(const Exchange *exchange, int round) { return round == 0 && exchange->neighbours > 1; }
static float *own_stack(const Exchange *exchange) {
    return exchange->spec.stacks[exchange->replica % exchange->neighbours];
}

// The subtrees that a member of the split has finished before it.
static LaneStack subtrees_of(const Exchange *exchange, const Split *split, int index) {
    const int64_t *lanes = exchange->spec.first_lanes;
    int first = peer_of(exchange, split, index) / split->distance * split->distance;
    return lane_stack_over(lanes[group_size(exchange->spec.replicas)], lanes[first], lanes[first + split->distance]);
}

// `held` has where this replica's subtrees lie, at the start of the split's span; it is updated for the next round.
static Error *plan_round(Exchange *exchange, Round *round, bool shared, float *held[DEEPEST_STACK]) {
    const ExchangeSpec *spec = &exchange->spec;
    const Split *split = &round->split;
    Span own = part_of(split, spec->block, split->own);
    LaneStack mine = subtrees_of(exchange, split, split->own), merged = {mine.lanes};
    int64_t foreign = 0;
    for (int j = 0; j < split->factor && !shared; j++)
        foreign += j == split->own ? 0 : subtrees_of(exchange, split, j).count;
    TRY(pages_reserve(&round->received, (size_t)(foreign * own.count) * sizeof(float)));
    float *room = round->received.data, *sums[DEEPEST_STACK] = {0};
    for (int j = 0; j < split->factor; j++) {
        LaneStack theirs = subtrees_of(exchange, split, j);
        Span part = part_of(split, spec->block, j);
        int peer = peer_of(exchange, split, j);
        bool by_message = !shared && j != split->own;
        for (int i = 0; i < mine.count && by_message && part.count; i++)
            LIST_PUSH(&exchange->arena, round->transfers,
                      (Transfer){peer, true, held[i] + (part.first - split->whole.first), part.count});
        for (int i = 0; i < theirs.count; i++) {
            float *values = shared       ? spec->stacks[j] + i * spec->stride + own.first
                            : by_message ? room
                                         : held[i] + (own.first - split->whole.first);
            if (by_message && own.count)
                LIST_PUSH(&exchange->arena, round->transfers, (Transfer){peer, false, room, own.count});
            if (by_message) room += own.count;
            int top = merged.count;
            sums[top] = values;
            for (int merges = lane_stack_push(&merged, theirs.subtrees[i]); merges && top; merges--, top--)
                LIST_PUSH(&exchange->arena, round->additions, (Addition){sums[top - 1], sums[top - 1], sums[top]});
        }
    }
    memcpy(held, sums, sizeof sums);
    if (merged.count == 1 && merged.subtrees[0].end - merged.subtrees[0].first == merged.lanes &&
        round->additions.count)
        round->additions.items[round->additions.count - 1].sum = own_stack(exchange) + own.first;
    return NULL;
}

static Error *plan_bucket(Exchange *exchange, int index) {
    const ExchangeSpec *spec = &exchange->spec;
    const Bucket *bucket = &spec->buckets[index];
    Progress *progress = &exchange->buckets[index];
    Split splits[MOST_ROUNDS];
    float *held[DEEPEST_STACK] = {0};
    exchange->round_count = plan_splits(bucket->span, spec->block, exchange->replica, group_size(spec->replicas),
                                        exchange->neighbours, splits);
    for (int i = 0; exchange->round_count && i < subtrees_of(exchange, splits, splits->own).count; i++)
        held[i] = own_stack(exchange) + i * spec->stride + bucket->span.first;
    progress->round = IDLE;
    for (int i = 0; i < exchange->round_count; i++) {
        progress->rounds[i].split = splits[i];
        if (bucket->reduces) TRY(plan_round(exchange, &progress->rounds[i], is_shared(exchange, i), held));
    }
    return NULL;
}

Error *exchange_open(const ExchangeSpec *spec, Exchange **result) {
    Exchange *exchange = *result = allocate(1, sizeof *exchange);
    exchange->spec = *spec;
    exchange->replica = group_rank(spec->replicas);
    exchange->neighbours = spec->neighbours ? group_size(spec->neighbours) : 1;
    exchange->buckets = ARENA_NEW(&exchange->arena, Progress, spec->bucket_count);
    exchange->requests =
        ARENA_NEW(&exchange->arena, Request, 2 * (int64_t)spec->bucket_count * group_size(spec->replicas));
    if (exchange->neighbours > 1)
        TRY(shared_open(&exchange->counters, spec->neighbours,
                        (spec->bucket_count + 1) * (int64_t)sizeof(atomic_long)));
    for (int i = 0; i < spec->bucket_count; i++) TRY(plan_bucket(exchange, i));
    return NULL;
}

void exchange_close(Exchange *exchange) {
    if (!exchange) return;
    for (int i = 0; i < exchange->spec.bucket_count; i++)
        for (int j = 0; j < exchange->round_count; j++) pages_release(&exchange->buckets[i].rounds[j].received);
    shared_close(&exchange->counters);
    arena_free(&exchange->arena);
    free(exchange);
}

static atomic_long *counter(const Exchange *exchange, int neighbour, int index) {
    return (atomic_long *)exchange->counters.parts[neighbour % exchange->neighbours].data + index;
}

static bool neighbours_have_counted(const Exchange *exchange, int index) {
    long own = atomic_load(counter(exchange, exchange->replica, index));
    for (int i = 0; i < exchange->neighbours; i++)
        if (atomic_load(counter(exchange, i, index)) < own) return false;
    return true;
}

static void begin_next_round(Exchange *exchange, int bucket) {
    Progress *progress = &exchange->buckets[bucket];
    if (++progress->round == exchange->round_count) {
        exchange->under_way--;
        return;
    }
    if (is_shared(exchange, progress->round)) atomic_fetch_add(counter(exchange, exchange->replica, bucket), 1);
    const Round *round = &progress->rounds[progress->round];
    for (int i = 0; i < round->transfers.count; i++) {
        Transfer *t = &round->transfers.items[i];
        int64_t bytes = t->count * (int64_t)sizeof(float);
        t->request = t->sends ? message_start_send(exchange->spec.replicas, t->peer, bucket, t->data, bytes)
                              : message_start_receive(exchange->spec.replicas, t->peer, bucket, t->data, bytes);
    }
}

static bool finish_round(Exchange *exchange, int bucket) {
    int index = exchange->buckets[bucket].round;
    if (index == IDLE || index == exchange->round_count) return false;
    const Round *round = &exchange->buckets[bucket].rounds[index];
    if (is_shared(exchange, index) && !neighbours_have_counted(exchange, bucket)) return false;
    for (int i = 0; i < round->transfers.count; i++)
        if (!request_done(&round->transfers.items[i].request)) return false;
    int64_t count = part_of(&round->split, exchange->spec.block, round->split.own).count;
    for (const Addition *a = round->additions.items; a < round->additions.items + round->additions.count; a++)
        exchange->spec.add(exchange->spec.context, a->sum, a->left, a->right, count);
    return true;
}

void exchange_start(Exchange *exchange, int bucket) {
    if (exchange->buckets[bucket].round != IDLE || !exchange->spec.buckets[bucket].reduces) return;
    exchange->under_way++;
    begin_next_round(exchange, bucket);
}

void exchange_poll(Exchange *exchange) {
    for (int i = 0; i < exchange->spec.bucket_count && exchange->under_way; i++)
        while (finish_round(exchange, i)) begin_next_round(exchange, i);
}

void exchange_finish(Exchange *exchange) {
    for (int i = 0; i < exchange->spec.bucket_count; i++) exchange_start(exchange, i);
    for (int polls = 0; exchange->under_way; wait_alive(&polls)) exchange_poll(exchange);
    for (int i = 0; i < exchange->spec.bucket_count; i++) exchange->buckets[i].round = IDLE;
}

static void gather_by_messages(Exchange *exchange, int round, float *array) {
    const ExchangeSpec *spec = &exchange->spec;
    Request *next = exchange->requests;
    for (int i = 0; i < spec->bucket_count; i++) {
        const Split *split = &exchange->buckets[i].rounds[round].split;
        Span own = part_of(split, spec->block, split->own);
        for (int j = 0; j < split->factor; j++) {
            Span part = part_of(split, spec->block, j);
            int peer = peer_of(exchange, split, j);
            if (j == split->own) continue;
            if (part.count)
                *next++ = message_start_receive(spec->replicas, peer, i, array + part.first,
                                                part.count * (int64_t)sizeof(float));
            if (own.count)
                *next++ =
                    message_start_send(spec->replicas, peer, i, array + own.first, own.count * (int64_t)sizeof(float));
        }
    }
    while (next > exchange->requests) request_wait(--next);
}

static void gather_from_neighbours(Exchange *exchange, float *const *copies, float *array) {
    const ExchangeSpec *spec = &exchange->spec;
    atomic_fetch_add(counter(exchange, exchange->replica, spec->bucket_count), 1);
    for (int polls = 0; !neighbours_have_counted(exchange, spec->bucket_count);) wait_alive(&polls);
    for (int i = 0; i < spec->bucket_count; i++) {
        for (int j = 0; j < exchange->neighbours; j++) {
            Span part = part_of(&exchange->buckets[i].rounds[0].split, spec->block, j);
            if (copies[j] != array)
                memcpy(array + part.first, copies[j] + part.first, (size_t)part.count * sizeof(float));
        }
    }
}

void exchange_gather(Exchange *exchange, float *const *copies) {
    float *array = copies[exchange->replica % exchange->neighbours];
    for (int round = exchange->round_count - 1; round >= 0; round--) {
        if (is_shared(exchange, round))
            gather_from_neighbours(exchange, copies, array);
        else
            gather_by_messages(exchange, round, array);
    }
}
