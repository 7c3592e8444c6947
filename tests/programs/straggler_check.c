// Gives two stages of three replicas made-up times, and checks who is named as a straggler.
#include <string.h>

#include "comm/launch.h"
#include "orchestrator/output/straggler.h"
#include "tests/programs/check.h"

enum { STAGES = 2, REPLICAS = 3, RANKS = STAGES * REPLICAS };

static const struct {
    int64_t micro_batches;
    double seconds[RANKS];
    const char *words; // "" where nobody is named
} rows[] = {
    {3, {4, 4, 4, 4, 8, 4}, "rank 4 on host-4 is a straggler: it computes 2.0 times"},
    {3, {4, 4, 4, 9, 9, 9}, ""},             // a stage with more to do
    {3, {4, 5, 4, 4, 4, 4}, ""},             // not much slower
    {3, {0.1, 0.3, 0.1, 0.1, 0.1, 0.1}, ""}, // too little is lost
    {4, {8, 4, 4, 8, 4, 4}, ""},             // the first replica has two micro-batches
    {4, {8, 4, 8, 8, 4, 4}, "rank 2 on host-2"},
};

int main(void) {
    Group *world = comm_start();
    int rank = group_rank(world);
    CHECK(group_size(world) == RANKS, "launch %d ranks", RANKS);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Blueprint blueprint = {.layout = {.replicas = REPLICAS, .stages = STAGES, .shards = 1},
                               .tree = {rows[i].micro_batches, rows[i].micro_batches}};
        RankFacts facts = {&blueprint, rank, RANKS, .replica = rank % REPLICAS, .stage = rank / REPLICAS};
        snprintf(facts.host.name, sizeof facts.host.name, "host-%d", rank);
        Text found = {0};
        straggler_find(&facts, world, rows[i].seconds[rank], &found);
        CHECK(!found.length == !rows[i].words[0] && strstr(text_chars(&found), rows[i].words), "row %d: %s", i,
              text_chars(&found));
        text_free(&found);
    }
    comm_stop(world);
    return 0;
}
