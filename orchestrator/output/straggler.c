#include "orchestrator/output/straggler.h"

#include <stdlib.h>
#include <string.h>

typedef struct Pace {
    double seconds; // of computing, for each micro-batch of a step
    char host[56];
} Pace;

void straggler_find(const RankFacts *facts, Group *world, double computing, Text *straggler) {
    static const double SLOW = 1.3, WORTH_SAYING_SECONDS = 0.5;
    const Blueprint *blueprint = facts->blueprint;
    if (buckets_count(&blueprint->buckets[SPLIT_TRAIN]) > 1) return; // the replicas have different work
    Pace *paces = allocate((size_t)facts->ranks, sizeof *paces);
    paces[facts->rank].seconds = mean_of(computing, (double)replica_share(blueprint, facts->replica).count);
    memcpy(paces[facts->rank].host, facts->host.name, sizeof paces->host - 1);
    group_merge(world, paces, facts->ranks * (int64_t)sizeof *paces);
    const RankLayout layout = blueprint->layout;
    for (int part = 0; part < layout.stages * layout.shards && !straggler->length; part++) {
        const Pace *first = &paces[rank_of(layout, 0, part / layout.shards) + part % layout.shards], *slowest = first;
        double total = 0;
        for (const Pace *pace = first; pace <= first + (layout.replicas - 1) * layout.shards; pace += layout.shards) {
            total += pace->seconds;
            if (pace->seconds > slowest->seconds) slowest = pace;
        }
        const int64_t working = min64(layout.replicas, blueprint->tree.lanes);
        double others = (total - slowest->seconds) / (double)(working - 1);
        const int replica = (int)(slowest - first) / layout.shards;
        double lost = (slowest->seconds - others) * (double)replica_share(blueprint, replica).count;
        if (slowest->seconds > SLOW * others && lost > WORTH_SAYING_SECONDS)
            text_add(straggler,
                     "rank %d on %s is a straggler: it computes %.1f times as long as the other replicas of its stage",
                     (int)(slowest - paces), slowest->host, slowest->seconds / others);
    }
    free(paces);
}
