// Moves gradients and weights between the replicas and stages that hold them.
#include <string.h>

#include "comm/message.h"
#include "orchestrator/train/store.h"

static void add(const Store *store, float *sum, const float *term, int64_t count) {
    store->rank->device->ops->add(store->rank->device, sum, sum, term, count);
}

static float *buffer(const Store *store, int index) {
    return store->stack + index * store->rank->plan->trained_elements;
}

// Adds buffers target + 1 to `top` into `target`, from the top down, as a fold does.
static void collapse(const Store *store, int target, int top, Span span) {
    for (; top > target; top--)
        add(store, buffer(store, top - 1) + span.first, buffer(store, top) + span.first, span.count);
}

void store_fold_zeros(Store *store, Fold fold) {
    Span all = {0, store->rank->plan->trained_elements};
    int top = fold.target + fold.count - !fold.starts_lane;
    if (fold.starts_lane) memset(buffer(store, top), 0, (size_t)all.count * sizeof(float));
    collapse(store, fold.target, top, all);
}

void store_gradient_done(Store *store, const float *gradient) {
    const StagePlan *plan = store->rank->plan;
    int64_t offset = gradient - store->stack;
    int parameter = store->owners[offset / NORM_BLOCK];
    const Weight *weight = &plan->blueprint->weights[parameter];
    const Place *place = &plan->places[parameter];
    if (weight->grouping >= 0) return;
    int bucket = place->gradient_buckets[place->gradient_offsets[TREE_DENSE] == offset ? TREE_DENSE : TREE_LOOKUP];
    int64_t *finished = &store->sets[0].finished[bucket];
    *finished += weight_blocks(weight) * NORM_BLOCK;
    if (*finished == plan->sets[0].items[bucket].span.count) exchange_start(store->sets[0].exchange, bucket);
}

void store_poll(Store *store) {
    if (store->sets) exchange_poll(store->sets[0].exchange);
}

static int peer_on(const Store *store, int stage) {
    return rank_of(store->rank->blueprint, store->rank->facts.replica, stage);
}

// Every stage takes the weights in the same order, so these blocking messages cannot deadlock.
static void add_lookups(Store *store, int parameter) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    int from = weight->use.gradient_stage[TREE_LOOKUP], here = rank->facts.stage;
    if (from < 0 || (here != from && here != weight->home)) return;
    Span own = store_owned(store, parameter);
    int64_t bytes = own.count * (int64_t)sizeof(float);
    float *lookups = here == from ? store_gradient(store, parameter, TREE_LOOKUP) + own.first : store->tied.data;
    if (here != weight->home) message_send(rank->world, peer_on(store, weight->home), TAG_TIED, lookups, bytes);
    if (here != from) message_receive(rank->world, peer_on(store, from), TAG_TIED, lookups, bytes);
    if (here == weight->home) add(store, store_gradient(store, parameter, TREE_DENSE) + own.first, lookups, own.count);
}

void store_sum_gradients(Store *store) {
    const Rank *rank = store->rank;
    const Blueprint *blueprint = rank->blueprint;
    const StagePlan *plan = rank->plan;
    exchange_finish(store->sets[0].exchange);
    memset(store->sets[0].finished, 0, (size_t)plan->sets[0].count * sizeof(int64_t));
    for (int i = 1; i < plan->set_count; i++) {
        int replica = rank->facts.replica;
        int held = lane_stack_over(blueprint->tree.lanes, first_lane(blueprint->tree, replica, blueprint->replicas),
                                   first_lane(blueprint->tree, replica + 1, blueprint->replicas))
                       .count;
        for (int j = 0; j < plan->sets[i].count; j++) collapse(store, 0, held - 1, plan->sets[i].items[j].span);
        exchange_finish(store->sets[i].exchange);
    }
    for (int i = 0; i < blueprint->weight_count; i++) add_lookups(store, i);
    for (int i = 0; i < plan->set_count && !rank->job->parallel.shard_optimizer; i++)
        exchange_gather(store->sets[i].exchange, i ? &store->stack : store->stacks);
}

static void send_to_holders(Store *store, int parameter) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    if (!weight_is_trained(weight) || !store_weight(store, parameter)) return;
    Span span = store_updated(store, parameter);
    float *values = store_weight(store, parameter) + span.first;
    int64_t bytes = span.count * (int64_t)sizeof(float);
    if (rank->facts.stage != weight->home)
        message_receive(rank->world, peer_on(store, weight->home), TAG_TIED, values, bytes);
    for (int stage = 0; stage < rank->blueprint->stages && rank->facts.stage == weight->home; stage++)
        if (stage != weight->home && weight->use.on_stage[stage])
            message_send(rank->world, peer_on(store, stage), TAG_TIED, values, bytes);
}

void store_spread_weights(Store *store) {
    const Rank *rank = store->rank;
    float *own = store->own.data;
    for (int i = 0; i < rank->blueprint->weight_count && rank->blueprint->stages > 1; i++) send_to_holders(store, i);
    for (int i = 0; i < rank->plan->set_count && rank->job->parallel.shard_optimizer; i++)
        exchange_gather(store->sets[i].exchange, i ? &own : store->copies);
}

void store_spread_first_copies(Store *store) {
    for (int i = 0; i < store->rank->blueprint->weight_count; i++) {
        float *first = store_weight_for_evaluation(store, i);
        int64_t bytes = store->rank->blueprint->weights[i].count * (int64_t)sizeof(float);
        if (first == store_weight(store, i)) continue;
        memcpy(first, store_weight(store, i), (size_t)bytes);
        group_broadcast(store->rank->replicas, 0, first, bytes);
    }
}
