#include "orchestrator/train/collect.h"

#include <string.h>

#include "comm/message.h"

void collect_bytes(const Rank *rank, int from, const void *source, void *target, int64_t bytes) {
    int own = rank->facts.rank;
    if (!bytes) return;
    if (own == 0 && from == 0) memcpy(target, source, (size_t)bytes);
    if (own == 0 && from != 0) message_receive(rank->world, from, TAG_COLLECT, target, bytes);
    if (own != 0 && from == own) message_send(rank->world, 0, TAG_COLLECT, source, bytes);
}

Error *collect_weight(const Store *store, int parameter, int copy, Span span, float *values) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    if (weight->home < 0)
        return rank->facts.rank ? NULL : tensor_ref_read(&weight->start, span.first, span.count, DTYPE_F32, values);
    int from = rank_of(rank->blueprint, first_replica_of(blueprint_grouping(rank->blueprint, weight->grouping), copy),
                       weight->home);
    const float *source = from == rank->facts.rank ? store_weight(store, parameter) + span.first : NULL;
    collect_bytes(rank, from, source, values, span.count * (int64_t)sizeof(float));
    return NULL;
}

void collect_gradient(const Store *store, int parameter, float *values) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Grouping grouping = blueprint_grouping(rank->blueprint, weight->grouping);
    for (int replica = 0; replica < rank->blueprint->replicas; replica++) {
        int from = rank_of(rank->blueprint, replica, weight->home);
        bool sends = from == rank->facts.rank;
        Span own = sends ? store_owned(store, parameter) : (Span){0}, span = own;
        collect_bytes(rank, from, &own, &span, sizeof span);
        float *target =
            rank->facts.rank ? NULL : values + group_of_replica(grouping, replica) * weight->count + span.first;
        collect_bytes(rank, from, sends ? store_gradient(store, parameter, TREE_DENSE) + span.first : NULL, target,
                      span.count * (int64_t)sizeof(float));
    }
    for (int64_t i = 0; !rank->facts.rank && weight->copies > 1 && i < weight->copies * weight->count; i++)
        values[i] *= (float)weight->copies;
}
