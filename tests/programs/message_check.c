// Checks the part of comm/ that its argument names: collectives, agreement, channel, long or shared.
#include <string.h>

#include "comm/channel.h"
#include "comm/launch.h"
#include "comm/shared.h"
#include "tests/programs/check.h"

static void check_collectives(Group *world) {
    int rank = group_rank(world), ranks = group_size(world);
    CHECK(group_sum(world, (int64_t)(rank + 1) << 40) == (int64_t)(ranks * (ranks + 1) / 2) << 40, "the sum");
    double *table = allocate((size_t)ranks, sizeof *table);
    table[rank] = -0.1 * (rank + 1);
    group_merge(world, table, ranks * (int64_t)sizeof *table);
    for (int i = 0; i < ranks; i++) CHECK(table[i] == -0.1 * (i + 1), "entry %d is %g", i, table[i]);
    free(table);
    Group *parity = group_split(world, rank % 2);
    CHECK(group_rank(parity) == rank / 2 && group_size(parity) == (ranks + 1 - rank % 2) / 2, "rank %d", rank);
    int last = rank;
    group_broadcast(parity, group_size(parity) - 1, &last, sizeof last);
    CHECK(last % 2 == rank % 2 && last >= ranks - 2, "rank %d heard from %d", rank, last);
    group_free(parity);
}

// Rank r's message is r + 1 letters long, and its status tells whether r is odd.
static Error *own_error(int rank) { return (rank % 2 ? error_input : error_failure)("%.*s", rank + 1, "abcdefgh"); }

static void check_agreement(Group *world) {
    int rank = group_rank(world);
    CHECK(!group_agree(world, NULL), "an error from nowhere");
    for (unsigned failing = 1; failing < 1U << group_size(world); failing++) {
        Error *agreed = group_agree(world, failing >> rank & 1 ? own_error(rank) : NULL);
        Error *lowest = own_error(__builtin_ctz(failing));
        CHECK(agreed && agreed->status == lowest->status && !strcmp(agreed->message, lowest->message),
              "rank %d, with the ranks %#x failing", rank, failing);
        error_free(agreed);
        error_free(lowest);
    }
}

// Each rank adds one to every byte and passes the message on. Lengths run from nothing to the capacity.
static void check_channel(Group *world) {
    enum { CAPACITY = 100001, TAG = 7 };
    int rank = group_rank(world), number = 0;
    char *inbox = allocate((size_t)channel_bytes(CAPACITY), 1), *outbox = allocate((size_t)channel_bytes(CAPACITY), 1);
    Channel in = channel_make(world, rank - 1, TAG, rank ? CAPACITY : 0, inbox);
    Channel out = channel_make(world, rank + 1, TAG, rank + 1 < group_size(world) ? CAPACITY : 0, outbox);
    for (int messages = 0; messages <= 3 * CHANNEL_DEPTH + 1; messages++) {
        channel_expect(&in, messages);
        for (int i = 0; i < messages; i++, number++) {
            int bytes = CAPACITY / (1 + number % 3 * 50) * (number % 5 != 4);
            const char *received = inbox + channel_next_buffer(&in);
            char *sent = outbox + channel_next_buffer(&out);
            for (int j = 0; j < (rank ? bytes : 0); j++)
                CHECK(received[j] == (char)(number + j + rank), "byte %d of message %d", j, number);
            for (int j = 0; j < bytes; j++) sent[j] = (char)(number + j + rank + 1);
            channel_send(&out, bytes);
            channel_release(&in);
            channel_poll(&in);
        }
        channel_flush(&out);
    }
    free(inbox);
    free(outbox);
}

// The sender marks only some bytes, so the rest of its pages cost nothing. The last mark is the last byte.
static void check_long_message(Group *world) {
    const int64_t spacing = (1 << 22) + 1, bytes = 513 * spacing + 1;
    Pages pages;
    check_ok(pages_reserve(&pages, (size_t)bytes + 1));
    char *data = pages.data;
    data[bytes] = (char)group_rank(world);
    for (int64_t i = 0; i < bytes && !group_rank(world); i += spacing) data[i] = (char)(i % 101 + 1);
    if (group_rank(world))
        message_receive(world, 0, 0, data, bytes + 1);
    else
        message_send(world, 1, 0, data, bytes);
    for (int64_t i = 0; i < bytes; i += spacing) CHECK(data[i] == i % 101 + 1, "byte %lld", (long long)i);
    CHECK(data[bytes] == group_rank(world), "a byte too many");
    pages_release(&pages);
}

static void check_shared(Group *world) {
    enum { UNIT = 5000 };
    int rank = group_rank(world);
    SharedMemory memory;
    check_ok(shared_open(&memory, world, (rank + 1L) * UNIT));
    memset(memory.parts[rank].data, rank + 1, (rank + 1UL) * UNIT);
    group_barrier(world);
    for (int i = 0; i < memory.count; i++)
        CHECK(((char *)memory.parts[i].data)[(i + 1) * UNIT - 1] == i + 1, "rank %d reading rank %d", rank, i);
    shared_close(&memory);
    Error *error = shared_open(&memory, world, rank == 1 ? INT64_MAX / 2 : UNIT);
    CHECK(error && strstr(error->message, "cannot share memory"), "rank %d missed rank 1's failure", rank);
    error_free(error);
    shared_close(&memory);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(Group *world);
    } checks[] = {{"collectives", check_collectives},
                  {"agreement", check_agreement},
                  {"channel", check_channel},
                  {"long", check_long_message},
                  {"shared", check_shared}};
    int chosen = 0;
    while (argc == 2 && chosen < COUNT_OF(checks) && strcmp(argv[1], checks[chosen].name) != 0) chosen++;
    CHECK(argc == 2 && chosen < COUNT_OF(checks), "name one check");
    Group *world = comm_start();
    checks[chosen].run(world);
    comm_stop(world);
    return 0;
}
