// Sums gradients over all the ranks, in several trees and by several routes, and compares with the naive sum.
#include <mpi.h>
#include <string.h>

#include "comm/exchange.h"
#include "comm/lanes.h"
#include "comm/launch.h"
#include "comm/shared.h"
#include "tests/programs/check.h"
#include "tests/support/naive_sum.h"

enum { BLOCK = 4, ELEMENTS = 600 * BLOCK, STEPS = 2 };

// With fewer blocks than ranks, one that is only gathered, and one that is too long for MPI to send eagerly.
static const Parcel uneven_parcels[] = {{{0, 1L * BLOCK}, true},
                                        {{1L * BLOCK, 5L * BLOCK}, true},
                                        {{6L * BLOCK, 11L * BLOCK}, false},
                                        {{17L * BLOCK, 583L * BLOCK}, true}};
static const Parcel one_parcel[] = {{{0, ELEMENTS}, true}};

static struct { int64_t messages, bytes; } sent;

// MPI's profiling interface.
int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    int size;
    MPI_Type_size(datatype, &size);
    sent.messages++;
    sent.bytes += (int64_t)count * size;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

typedef struct Trial {
    Group *world;
    int rank, ranks, local_count;
    LaneTree tree;
    const Parcel *parcels;
    int parcel_count;
    Exchange *exchange;
    float **stacks, *stack;
} Trial;

static void add(void *context, float *sum, const float *a, const float *b, int64_t count) {
    (void)context;
    for (int64_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
}

static void accumulate_own_gradients(const Trial *trial, int step) {
    LaneStack stack = {trial->tree.lanes};
    for (int64_t m = first_micro_batch(trial->tree, trial->rank, trial->ranks);
         m < first_micro_batch(trial->tree, trial->rank + 1, trial->ranks); m++) {
        Accumulation accumulation = lane_stack_accumulate(&stack, trial->tree, m);
        for (int i = 0; i < ELEMENTS; i++) {
            float sum = test_gradient(m, step * ELEMENTS + i),
                  *target = trial->stack + accumulation.target * ELEMENTS + i;
            for (int j = accumulation.count - 1; j >= 0; j--) sum += target[j * ELEMENTS];
            *target = sum;
        }
    }
}

static float expected_sum(const Trial *trial, int step, int64_t index) {
    return naive_sum(trial->tree.micro_batches, trial->tree.lanes, 0, trial->tree.lanes, step * ELEMENTS + index);
}

static void check_span(const Trial *trial, int step, Span span, const char *when) {
    for (int64_t i = span.first; i < span.first + span.count; i++)
        CHECK(trial->stack[i] == expected_sum(trial, step, i),
              "rank %d, element %d after the %s: %d micro-batches, %d lanes, %d local replicas", trial->rank, (int)i,
              when, (int)trial->tree.micro_batches, (int)trial->tree.lanes, trial->local_count);
}

// Each rank starts some of the parcels, in an order of its own, and leaves the rest to reduce_scatter_finish.
static void take_step(const Trial *trial, int step) {
    accumulate_own_gradients(trial, step);
    for (int i = 0; i < (trial->rank + step) % (trial->parcel_count + 1); i++) {
        reduce_scatter_start(trial->exchange, (trial->rank + (trial->rank % 2 ? i : 3 * i)) % trial->parcel_count);
        reduce_scatter_poll(trial->exchange);
    }
    reduce_scatter_finish(trial->exchange);
    for (const Parcel *parcel = trial->parcels; parcel < trial->parcels + trial->parcel_count; parcel++) {
        Span own = exchange_slice(parcel->span, BLOCK, trial->rank, trial->ranks, trial->local_count);
        for (int64_t i = own.first; i < own.first + own.count && !parcel->reduces; i++)
            trial->stack[i] = expected_sum(trial, step, i);
        check_span(trial, step, own, "reduction");
    }
    all_gather_start(trial->exchange, trial->stacks);
    for (int i = 0; i < trial->parcel_count; i++) all_gather_wait(trial->exchange, i);
    check_span(trial, step, (Span){0, ELEMENTS}, "gather");
    group_barrier(trial->world); // local replicas may still be reading this rank's stack
}

static void run_trial(Trial trial) {
    Group *local = group_split(trial.world, trial.rank / trial.local_count);
    SharedMemory memory;
    check_ok(shared_open(&memory, local,
                         lane_buffers(trial.tree, trial.rank, trial.ranks) * (int64_t)sizeof(float[ELEMENTS])));
    trial.stacks = allocate((size_t)trial.local_count, sizeof *trial.stacks);
    for (int i = 0; i < trial.local_count; i++) trial.stacks[i] = memory.parts[i].data;
    trial.stack = trial.stacks[group_rank(local)];
    int64_t *first_lanes = allocate((size_t)trial.ranks + 1, sizeof *first_lanes);
    for (int r = 0; r <= trial.ranks; r++) first_lanes[r] = first_lane(trial.tree, r, trial.ranks);
    ExchangeSpec spec = {.replicas = trial.world,
                         .local = local,
                         .block = BLOCK,
                         .parcels = trial.parcels,
                         .parcel_count = trial.parcel_count,
                         .first_lanes = first_lanes,
                         .stacks = trial.stacks,
                         .stride = ELEMENTS,
                         .add = add};
    check_ok(exchange_open(&spec, &trial.exchange));
    for (int step = 0; step < STEPS; step++) take_step(&trial, step);
    exchange_close(trial.exchange);
    shared_close(&memory);
    group_free(local);
    free(trial.stacks);
    free(first_lanes);
}

// The hosts, which are runs of local, are a power of two. Each round is one message for the reduction and one for
// the gather, and nothing can send less than all of its share but its own slice, once each way.
static void check_traffic(Trial trial) {
    int hosts = trial.ranks / trial.local_count, rounds = __builtin_ctz((unsigned)hosts);
    trial.tree = (LaneTree){4L * trial.ranks, 2L * trial.ranks};
    trial.parcels = one_parcel;
    trial.parcel_count = 1;
    sent.messages = sent.bytes = 0;
    run_trial(trial);
    int64_t least = (int64_t)sizeof(float[ELEMENTS]) / trial.ranks * (hosts - 1);
    CHECK(sent.messages == STEPS * 2L * rounds, "%d messages for %d hosts", (int)sent.messages, hosts);
    CHECK(sent.bytes == STEPS * 2L * least, "%d bytes for %d hosts", (int)sent.bytes, hosts);
}

// The arguments are values of TUTTI_SHARING_RANKS.
int main(int argc, char **argv) {
    Group *world = comm_start();
    int ranks = group_size(world);
    const LaneTree trees[] = {{ranks, ranks}, {8, 8}, {13, 13}, {29, 11}};
    for (int i = 1; i < argc; i++) {
        setenv("TUTTI_SHARING_RANKS", argv[i], 1);
        Trial trial = {world,
                       group_rank(world),
                       ranks,
                       count_local_replicas(world, world),
                       .parcels = uneven_parcels,
                       COUNT_OF(uneven_parcels)};
        int most = (int)min64(strtol(argv[i], NULL, 10), ranks);
        while (ranks % most) most--;
        CHECK(trial.local_count == most, "%d local replicas with a limit of %s", trial.local_count, argv[i]);
        for (int j = 0; j < COUNT_OF(trees); j++) {
            trial.tree = trees[j];
            run_trial(trial);
        }
        if (!(ranks & (ranks - 1))) check_traffic(trial);
    }
    comm_stop(world);
    return 0;
}
