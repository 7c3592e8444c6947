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
typedef struct Division {
    int factor, distance, own;
    Span whole;
} Division;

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
    Division division;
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

static Span part_of(const Division *division, int64_t block, int index) {
    int64_t blocks = division->whole.count / block, first = blocks * index / division->factor;
    return (Span){division->whole.first + first * block, (blocks * (index + 1) / division->factor - first) * block};
}

static int peer_of(const Exchange *exchange, const Division *division, int index) {
    return exchange->replica + (index - division->own) * division->distance;
}

static int plan_divisions(Span span, int64_t block, int replica, int replicas, int neighbours,
                          Division divisions[MOST_ROUNDS]) {
    int count = 0;
    for (int distance = 1; distance < replicas; distance *= divisions[count++].factor) {
        int factor = distance == 1 && neighbours > 1 ? neighbours : 2;
        while (replicas / distance % factor) factor++;
        divisions[count] = (Division){factor, distance, replica / distance % factor, span};
        span = part_of(&divisions[count], block, divisions[count].own);
    }
    return count;
}

Span exchange_slice(Span span, int64_t block, int replica, int replicas, int neighbours) {
    Division divisions[MOST_ROUNDS];
    int count = plan_divisions(span, block, replica, replicas, neighbours, divisions);
    return count ? part_of(&divisions[count - 1], block, divisions[count - 1].own) : span;
}

static bool is_shared(const Exchange *exchange, int round) { return round == 0 && exchange->neighbours > 1; }
static float *own_stack(const Exchange *exchange) {
    return exchange->spec.stacks[exchange->replica % exchange->neighbours];
}

static int64_t count_lanes(const Exchange *exchange) {
    return exchange->spec.first_lanes[group_size(exchange->spec.replicas)];
}

// The subtrees that a member of the division has finished before it.
static LaneStack subtrees_of(const Exchange *exchange, const Division *division, int index) {
    const int64_t *lanes = exchange->spec.first_lanes;
    int first = peer_of(exchange, division, index) / division->distance * division->distance;
    return lane_stack_over(count_lanes(exchange), lanes[first], lanes[first + division->distance]);
}

// A round's merges, as they are being planned.
typedef struct Merging {
    LaneStack stack;
    float *sums[DEEPEST_STACK]; // where this replica's part of each subtree on the stack lies
} Merging;

static void plan_merges(Exchange *exchange, Round *round, Merging *merging, Subtree subtree, float *values) {
    float **sums = merging->sums;
    int top = merging->stack.count;
    sums[top] = values;
    for (int merges = lane_stack_push(&merging->stack, subtree); merges && top; merges--, top--)
        LIST_PUSH(&exchange->arena, round->additions, (Addition){sums[top - 1], sums[top - 1], sums[top]});
}

static void plan_transfer(Exchange *exchange, Round *round, Transfer transfer) {
    if (transfer.count) LIST_PUSH(&exchange->arena, round->transfers, transfer);
}

// Neighbours' subtrees are read where they lie.
static void plan_shared_round(Exchange *exchange, Round *round, Merging *merging) {
    const ExchangeSpec *spec = &exchange->spec;
    const Division *division = &round->division;
    Span own = part_of(division, spec->block, division->own);
    for (int j = 0; j < division->factor; j++) {
        LaneStack theirs = subtrees_of(exchange, division, j);
        for (int i = 0; i < theirs.count; i++)
            plan_merges(exchange, round, merging, theirs.subtrees[i], spec->stacks[j] + i * spec->stride + own.first);
    }
}

// Sends each peer its part of the subtrees that are `held`, and receives this replica's part of the peer's.
static Error *plan_message_round(Exchange *exchange, Round *round, float *const *held, Merging *merging) {
    const Division *division = &round->division;
    Span own = part_of(division, exchange->spec.block, division->own);
    LaneStack mine = subtrees_of(exchange, division, division->own);
    int64_t foreign = -mine.count;
    for (int j = 0; j < division->factor; j++) foreign += subtrees_of(exchange, division, j).count;
    TRY(pages_reserve(&round->received, (size_t)(foreign * own.count) * sizeof(float)));
    float *room = round->received.data;
    for (int j = 0; j < division->factor; j++) {
        Span part = part_of(division, exchange->spec.block, j);
        int64_t offset = part.first - division->whole.first;
        if (j == division->own) {
            for (int i = 0; i < mine.count; i++)
                plan_merges(exchange, round, merging, mine.subtrees[i], held[i] + offset);
            continue;
        }
        int peer = peer_of(exchange, division, j);
        LaneStack theirs = subtrees_of(exchange, division, j);
        for (int i = 0; i < mine.count; i++)
            plan_transfer(exchange, round, (Transfer){peer, true, held[i] + offset, part.count});
        for (int i = 0; i < theirs.count; i++, room += own.count) {
            plan_transfer(exchange, round, (Transfer){peer, false, room, own.count});
            plan_merges(exchange, round, merging, theirs.subtrees[i], room);
        }
    }
    return NULL;
}

// `held` has where this replica's subtrees lie, at the start of the divided span; it is updated for the next round.
static Error *plan_round(Exchange *exchange, Round *round, bool shared, float *held[DEEPEST_STACK]) {
    Merging merging = {{count_lanes(exchange)}};
    if (shared)
        plan_shared_round(exchange, round, &merging);
    else
        TRY(plan_message_round(exchange, round, held, &merging));
    memcpy(held, merging.sums, sizeof merging.sums);
    const Subtree *root = &merging.stack.subtrees[0];
    if (root->end - root->first == count_lanes(exchange) && round->additions.count) { // the whole sum goes to buffer 0
        Span own = part_of(&round->division, exchange->spec.block, round->division.own);
        round->additions.items[round->additions.count - 1].sum = own_stack(exchange) + own.first;
    }
    return NULL;
}

static Error *plan_bucket(Exchange *exchange, int index) {
    const ExchangeSpec *spec = &exchange->spec;
    const Bucket *bucket = &spec->buckets[index];
    Progress *progress = &exchange->buckets[index];
    Division divisions[MOST_ROUNDS];
    float *held[DEEPEST_STACK] = {0};
    exchange->round_count = plan_divisions(bucket->span, spec->block, exchange->replica, group_size(spec->replicas),
                                           exchange->neighbours, divisions);
    for (int i = 0; exchange->round_count && i < subtrees_of(exchange, divisions, divisions->own).count; i++)
        held[i] = own_stack(exchange) + i * spec->stride + bucket->span.first;
    progress->round = IDLE;
    for (int i = 0; i < exchange->round_count; i++) {
        progress->rounds[i].division = divisions[i];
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
    int64_t count = part_of(&round->division, exchange->spec.block, round->division.own).count;
    for (int i = 0; i < round->additions.count; i++) {
        const Addition *a = &round->additions.items[i];
        exchange->spec.add(exchange->spec.context, a->sum, a->left, a->right, count);
    }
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
        const Division *division = &exchange->buckets[i].rounds[round].division;
        Span own = part_of(division, spec->block, division->own);
        for (int j = 0; j < division->factor; j++) {
            Span part = part_of(division, spec->block, j);
            int peer = peer_of(exchange, division, j);
            if (j == division->own) continue;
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
            Span part = part_of(&exchange->buckets[i].rounds[0].division, spec->block, j);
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
