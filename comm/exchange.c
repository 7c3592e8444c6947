#include "comm/exchange.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "comm/lanes.h"
#include "comm/liveness.h"
#include "comm/message.h"
#include "comm/shared.h"

// In a round, `factor` replicas that are `distance` apart divide `whole`. This one is number `own` among them.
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
    // All-gather counts its rounds down, to IDLE.
    int gathering_round;
    LIST(Request) gathering;
    int gathered; // of those requests, the first ones that are known to be done
} Progress;

struct Exchange {
    Arena arena;
    ExchangeSpec spec;
    int replica, local_replicas, round_count;
    Progress *parcels;
    int under_way;
    // Each local replica's: how often it has begun the shared round of each parcel, in reduce-scatter and then in
    // all-gather.
    SharedMemory counters;
    float *const *gathered_arrays;
    // Parcels are gathered from the last to the first. Those from `started` on have begun, and from `finished` on
    // ended.
    int started, finished;
};

static Span part_of(const Division *division, int64_t block, int index) {
    int64_t blocks = division->whole.count / block, first = blocks * index / division->factor;
    return (Span){.first = division->whole.first + first * block,
                  .count = (blocks * (index + 1) / division->factor - first) * block};
}

static int peer_of(const Exchange *exchange, const Division *division, int index) {
    return exchange->replica + (index - division->own) * division->distance;
}

static int plan_divisions(Span span, int64_t block, int replica, int replicas, int local_replicas,
                          Division divisions[MOST_ROUNDS]) {
    int count = 0;
    int distance = 1;
    while (distance < replicas) {
        int factor = distance == 1 && local_replicas > 1 ? local_replicas : 2;
        while (replicas / distance % factor) factor++;
        Division division = {.factor = factor, .distance = distance, .own = replica / distance % factor, .whole = span};
        divisions[count++] = division;
        span = part_of(&division, block, division.own);
        distance *= factor;
    }
    return count;
}

Span exchange_slice(Span span, int64_t block, int replica, int replicas, int local_replicas) {
    Division divisions[MOST_ROUNDS];
    int count = plan_divisions(span, block, replica, replicas, local_replicas, divisions);
    return count ? part_of(&divisions[count - 1], block, divisions[count - 1].own) : span;
}

static bool is_shared(const Exchange *exchange, int round) { return round == 0 && exchange->local_replicas > 1; }
static float *own_stack(const Exchange *exchange) {
    return exchange->spec.stacks[exchange->replica % exchange->local_replicas];
}

static int64_t count_lanes(const Exchange *exchange) {
    return exchange->spec.first_lanes[group_size(exchange->spec.replicas)];
}

// When the round starts, member `index` has its part of the sums of `distance` consecutive replicas. These are their
// subtrees.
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
    int merges = lane_stack_push(&merging->stack, subtree);
    for (int i = 0; i < merges; i++) {
        float *left = sums[top - i - 1], *right = sums[top - i];
        LIST_PUSH(&exchange->arena, round->additions, (Addition){.sum = left, .left = left, .right = right});
    }
}

static void plan_transfer(Exchange *exchange, Round *round, Transfer transfer) {
    if (transfer.count) LIST_PUSH(&exchange->arena, round->transfers, transfer);
}

// Local replicas' subtrees are read where they lie.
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
            plan_transfer(exchange, round,
                          (Transfer){.peer = peer, .sends = true, .data = held[i] + offset, .count = part.count});
        for (int i = 0; i < theirs.count; i++, room += own.count) {
            plan_transfer(exchange, round, (Transfer){.peer = peer, .sends = false, .data = room, .count = own.count});
            plan_merges(exchange, round, merging, theirs.subtrees[i], room);
        }
    }
    return NULL;
}

// `held` has where this replica's subtrees lie, at the start of the divided span; it is updated for the next round.
static Error *plan_round(Exchange *exchange, Round *round, bool shared, float *held[DEEPEST_STACK]) {
    Merging merging = {.stack.lanes = count_lanes(exchange)};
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

static Error *plan_parcel(Exchange *exchange, int index) {
    const ExchangeSpec *spec = &exchange->spec;
    const Parcel *parcel = &spec->parcels[index];
    Progress *progress = &exchange->parcels[index];
    Division divisions[MOST_ROUNDS];
    float *held[DEEPEST_STACK] = {0};
    exchange->round_count = plan_divisions(parcel->span, spec->block, exchange->replica, group_size(spec->replicas),
                                           exchange->local_replicas, divisions);
    progress->round = progress->gathering_round = IDLE;
    for (int i = 0; i < exchange->round_count; i++) progress->rounds[i].division = divisions[i];
    if (!exchange->round_count || !parcel->reduces || !spec->stacks) return NULL;
    int subtrees = subtrees_of(exchange, &divisions[0], divisions[0].own).count;
    for (int i = 0; i < subtrees; i++) held[i] = own_stack(exchange) + i * spec->stride + parcel->span.first;
    for (int i = 0; i < exchange->round_count; i++)
        TRY(plan_round(exchange, &progress->rounds[i], is_shared(exchange, i), held));
    return NULL;
}

Error *exchange_open(const ExchangeSpec *spec, Exchange **result) {
    Exchange *exchange = *result = allocate(1, sizeof *exchange);
    exchange->spec = *spec;
    exchange->replica = group_rank(spec->replicas);
    exchange->local_replicas = group_size(spec->local);
    exchange->parcels = ARENA_NEW(&exchange->arena, Progress, spec->parcel_count);
    if (exchange->local_replicas > 1)
        TRY(shared_open(&exchange->counters, spec->local,
                        2 * (int64_t)max_int(spec->parcel_count, 1) * (int64_t)sizeof(atomic_long)));
    for (int i = 0; i < spec->parcel_count; i++) TRY(plan_parcel(exchange, i));
    return NULL;
}

void exchange_close(Exchange *exchange) {
    if (!exchange) return;
    for (int i = 0; i < exchange->spec.parcel_count; i++)
        for (int j = 0; j < exchange->round_count; j++) pages_release(&exchange->parcels[i].rounds[j].received);
    shared_close(&exchange->counters);
    arena_free(&exchange->arena);
    free(exchange);
}

static atomic_long *counter(const Exchange *exchange, int replica, int index) {
    return (atomic_long *)exchange->counters.parts[replica % exchange->local_replicas].data + index;
}

// Whether every local replica's counter has come as far as this one's.
static bool all_have_counted(const Exchange *exchange, int index) {
    long own = atomic_load(counter(exchange, exchange->replica, index));
    for (int i = 0; i < exchange->local_replicas; i++)
        if (atomic_load(counter(exchange, i, index)) < own) return false;
    return true;
}

static void begin_next_round(Exchange *exchange, int parcel) {
    Progress *progress = &exchange->parcels[parcel];
    progress->round++;
    if (progress->round == exchange->round_count) {
        exchange->under_way--;
        return;
    }
    if (is_shared(exchange, progress->round)) atomic_fetch_add(counter(exchange, exchange->replica, parcel), 1);
    const Round *round = &progress->rounds[progress->round];
    for (int i = 0; i < round->transfers.count; i++) {
        Transfer *t = &round->transfers.items[i];
        int64_t bytes = t->count * (int64_t)sizeof(float);
        int tag = parcel;
        t->request = t->sends ? message_start_send(exchange->spec.replicas, t->peer, tag, t->data, bytes)
                              : message_start_receive(exchange->spec.replicas, t->peer, tag, t->data, bytes);
    }
}

// Makes the round's additions if all that they need has arrived, and says whether it had.
static bool finish_round(Exchange *exchange, int parcel) {
    int index = exchange->parcels[parcel].round;
    if (index == IDLE || index == exchange->round_count) return false;
    const Round *round = &exchange->parcels[parcel].rounds[index];
    if (is_shared(exchange, index) && !all_have_counted(exchange, parcel)) return false;
    for (int i = 0; i < round->transfers.count; i++)
        if (!request_done(&round->transfers.items[i].request)) return false;
    int64_t count = part_of(&round->division, exchange->spec.block, round->division.own).count;
    for (int i = 0; i < round->additions.count; i++) {
        const Addition *a = &round->additions.items[i];
        exchange->spec.add(exchange->spec.context, a->sum, a->left, a->right, count);
    }
    return true;
}

void reduce_scatter_start(Exchange *exchange, int parcel) {
    if (exchange->parcels[parcel].round != IDLE || !exchange->spec.parcels[parcel].reduces) return;
    exchange->under_way++;
    begin_next_round(exchange, parcel);
}

void reduce_scatter_poll(Exchange *exchange) {
    if (!exchange->under_way) return;
    for (int i = 0; i < exchange->spec.parcel_count; i++)
        while (finish_round(exchange, i)) begin_next_round(exchange, i);
}

void reduce_scatter_finish(Exchange *exchange) {
    for (int i = 0; i < exchange->spec.parcel_count; i++) reduce_scatter_start(exchange, i);
    int polls = 0;
    while (exchange->under_way) {
        reduce_scatter_poll(exchange);
        wait_alive(&polls);
    }
    for (int i = 0; i < exchange->spec.parcel_count; i++) exchange->parcels[i].round = IDLE;
}

// Over TCP, all messages to a peer queue in one stream. A long one also needs a handshake, whose last word would arrive
// behind every later parcel. So a part goes in pieces that are short enough for Open MPI to send unasked.
static void gather_part(Exchange *exchange, int parcel, int peer, Span part, bool sends) {
    enum { PIECE_FLOATS = 15 << 10 };
    Group *group = exchange->spec.replicas;
    float *array = exchange->gathered_arrays[exchange->replica % exchange->local_replicas];
    for (int64_t at = part.first, end = at + part.count; at < end; at += PIECE_FLOATS) {
        const int64_t bytes = min64(PIECE_FLOATS, end - at) * (int64_t)sizeof(float);
        LIST_PUSH(&exchange->arena, exchange->parcels[parcel].gathering,
                  sends ? message_start_send(group, peer, /* tag = */ parcel, array + at, bytes)
                        : message_start_receive(group, peer, /* tag = */ parcel, array + at, bytes));
    }
}

static void begin_gathering_round(Exchange *exchange, int parcel, int round) {
    Progress *progress = &exchange->parcels[parcel];
    progress->gathering_round = round;
    progress->gathering.count = progress->gathered = 0;
    if (round == IDLE) return;
    if (is_shared(exchange, round)) {
        atomic_fetch_add(counter(exchange, exchange->replica, exchange->spec.parcel_count + parcel), 1);
        return;
    }
    const Division *division = &progress->rounds[round].division;
    for (int j = 0; j < division->factor; j++) {
        if (j == division->own) continue;
        const int peer = peer_of(exchange, division, j);
        gather_part(exchange, parcel, peer, part_of(division, exchange->spec.block, j), /* sends = */ false);
        gather_part(exchange, parcel, peer, part_of(division, exchange->spec.block, division->own), /* sends = */ true);
    }
}

static void copy_from_local_replicas(const Exchange *exchange, int parcel) {
    float *const *arrays = exchange->gathered_arrays, *own = arrays[exchange->replica % exchange->local_replicas];
    for (int j = 0; j < exchange->local_replicas; j++) {
        Span part = part_of(&exchange->parcels[parcel].rounds[0].division, exchange->spec.block, j);
        if (arrays[j] != own) memcpy(own + part.first, arrays[j] + part.first, (size_t)part.count * sizeof(float));
    }
}

// Says whether a round was under way, and has now ended.
static bool finish_gathering_round(Exchange *exchange, int parcel) {
    Progress *progress = &exchange->parcels[parcel];
    if (progress->gathering_round == IDLE) return false;
    for (; progress->gathered < progress->gathering.count; progress->gathered++)
        if (!request_done(&progress->gathering.items[progress->gathered])) return false;
    if (!is_shared(exchange, progress->gathering_round)) return true;
    if (!all_have_counted(exchange, exchange->spec.parcel_count + parcel)) return false;
    copy_from_local_replicas(exchange, parcel);
    return true;
}

static void start_next_parcel(Exchange *exchange) {
    exchange->started--;
    begin_gathering_round(exchange, exchange->started, exchange->round_count - 1);
}

// Enough to keep a slow network busy from one poll to the next.
static bool has_room_for_parcel(const Exchange *exchange) {
    enum { WINDOW_FLOATS = 4 << 20 };
    int64_t under_way = 0;
    for (int i = exchange->started; i < exchange->finished; i++) under_way += exchange->spec.parcels[i].span.count;
    return under_way < WINDOW_FLOATS;
}

static bool sends_messages(const Exchange *exchange) {
    return exchange->local_replicas < group_size(exchange->spec.replicas);
}

// The caller's next small collective would queue behind the messages, so all but one parcel wait for the first poll.
void all_gather_start(Exchange *exchange, float *const *arrays) {
    exchange->gathered_arrays = arrays;
    exchange->started = exchange->finished = exchange->spec.parcel_count;
    if (exchange->started) start_next_parcel(exchange);
    while (exchange->started && !sends_messages(exchange)) start_next_parcel(exchange);
}

void all_gather_poll(Exchange *exchange) {
    while (exchange->started && has_room_for_parcel(exchange)) start_next_parcel(exchange);
    for (int i = exchange->finished - 1; i >= exchange->started; i--) {
        while (finish_gathering_round(exchange, i))
            begin_gathering_round(exchange, i, exchange->parcels[i].gathering_round - 1);
        if (i == exchange->finished - 1 && exchange->parcels[i].gathering_round == IDLE) exchange->finished--;
    }
}

void all_gather_wait(Exchange *exchange, int parcel) {
    for (int polls = 0; exchange->finished > parcel; wait_alive(&polls)) all_gather_poll(exchange);
}
