#include "orchestrator/train/collect.h"

#include <string.h>

#include "comm/message.h"

void move_bytes(const Rank *rank, int from, int to, const void *source, void *target, int64_t bytes) {
    int own = rank->facts.rank;
    if (!bytes) return;
    if (own == to && own == from) memcpy(target, source, (size_t)bytes);
    if (own == to && own != from) message_receive(rank->world, from, TAG_COLLECT, target, bytes);
    if (own != to && own == from) message_send(rank->world, to, TAG_COLLECT, source, bytes);
}

Error *collect_weight(const Store *store, int parameter, int copy, Span span, float *values) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    if (weight->home < 0)
        return rank->facts.rank ? NULL : tensor_ref_read(&weight->start, span.first, span.count, DTYPE_F32, values);
    int from = rank_of(rank->blueprint, first_replica_of(blueprint_grouping(rank->blueprint, weight->grouping), copy),
                       weight->home);
    const float *source = from == rank->facts.rank ? store_weight(store, parameter) + span.first : NULL;
    move_bytes(rank, from, 0, source, values, span.count * (int64_t)sizeof(float));
    return NULL;
}

Error *collect_copies(const Store *store, int parameter, float *values) {
    const Weight *weight = &store->rank->blueprint->weights[parameter];
    Error *error = NULL;
    for (int copy = 0; copy < weight->copies; copy++) {
        float *target = store->rank->facts.rank ? NULL : values + copy * weight->count;
        error = error_first(error, collect_weight(store, parameter, copy, (Span){0, weight->count}, target));
    }
    return error;
}

void collect_gradient(const Store *store, int parameter, float *values) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Grouping grouping = blueprint_grouping(rank->blueprint, weight->grouping);
    for (int replica = 0; replica < rank->blueprint->replicas; replica++) {
        int from = rank_of(rank->blueprint, replica, weight->home);
        bool sends = from == rank->facts.rank;
        Span own = sends ? store_owned(store, parameter) : (Span){0}, span = own;
        move_bytes(rank, from, 0, &own, &span, sizeof span);
        float *target =
            rank->facts.rank ? NULL : values + group_of_replica(grouping, replica) * weight->count + span.first;
        move_bytes(rank, from, 0, sends ? store_gradient(store, parameter, TREE_DENSE) + span.first : NULL, target,
                   span.count * (int64_t)sizeof(float));
    }
    for (int64_t i = 0; !rank->facts.rank && weight->copies > 1 && i < weight->copies * weight->count; i++)
        values[i] *= (float)weight->copies;
}
