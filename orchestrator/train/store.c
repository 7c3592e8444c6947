// Where the weights lie. store_exchange.c moves them.
#include "orchestrator/train/store.h"

static const Weight *weight_at(const Store *store, int parameter) {
    return &store->rank->blueprint->weights[parameter];
}
static const Place *place_at(const Store *store, int parameter) { return &store->rank->plan->places[parameter]; }

static bool is_common(const Store *store, const Weight *weight) {
    return store->common.count && weight_is_trained(weight) && weight->grouping < 0;
}

float *store_weight(const Store *store, int parameter) {
    const Weight *weight = weight_at(store, parameter);
    const Pages *memory = is_common(store, weight)    ? store->common.parts
                          : weight_is_trained(weight) ? &store->own
                                                      : &store->fixed;
    return place_at(store, parameter)->offset < 0 ? NULL : (float *)memory->data + place_at(store, parameter)->offset;
}

float *store_gradient(const Store *store, int parameter, GradientTree tree) {
    int64_t offset = place_at(store, parameter)->gradient_offsets[tree];
    return offset < 0 ? NULL : store->stack + offset;
}

float *store_weight_for_evaluation(const Store *store, int parameter) {
    if (weight_at(store, parameter)->copies == 1 || place_at(store, parameter)->offset < 0)
        return store_weight(store, parameter);
    return (float *)store->first_copies.data + place_at(store, parameter)->offset;
}

int store_copy(const Store *store, int parameter) {
    return group_of_replica(blueprint_grouping(store->rank->blueprint, weight_at(store, parameter)->grouping),
                            store->rank->facts.replica);
}

Span store_owned(const Store *store, int parameter) {
    const Weight *weight = weight_at(store, parameter);
    const Place *place = place_at(store, parameter);
    const WeightSet *set = &store->sets[weight->grouping + 1];
    Span bucket = store->rank->plan->sets[weight->grouping + 1].items[place->bucket].span;
    Span slice = exchange_slice(bucket, NORM_BLOCK, group_rank(set->group), group_size(set->group), set->neighbours);
    int64_t first = max64(slice.first - place->offset, 0),
            end = min64(slice.first + slice.count - place->offset, weight->count);
    return end > first ? (Span){first, end - first} : (Span){0, 0};
}

Span store_updated(const Store *store, int parameter) {
    return store->rank->job->parallel.shard_optimizer ? store_owned(store, parameter)
                                                      : (Span){0, weight_at(store, parameter)->count};
}

// Neighbours each load a part of the copy that they share.
static Error *load_weights(Store *store) {
    for (int i = 0; i < store->rank->blueprint->weight_count; i++) {
        const Weight *weight = weight_at(store, i);
        if (!store_weight(store, i)) continue;
        int parts = is_common(store, weight) ? store->common.count : 1, part = store->rank->facts.replica % parts;
        int64_t first = weight->count * part / parts, count = weight->count * (part + 1) / parts - first;
        int64_t copy = weight->start_copies > 1 ? store_copy(store, i) : 0;
        TRY(tensor_ref_read(&weight->start, copy * weight->count + first, count, DTYPE_F32,
                            store_weight(store, i) + first));
    }
    return NULL;
}

static void add_on_device(void *context, float *sum, const float *a, const float *b, int64_t count) {
    Device *device = context;
    device->ops->add(device, sum, a, b, count);
}

// The groups of a grouped weight do not hold runs of lanes, so there each replica's own total is one leaf.
static Error *open_set(Store *store, int index) {
    Rank *rank = store->rank;
    const Buckets *buckets = &rank->plan->sets[index];
    WeightSet *set = &store->sets[index];
    int size = group_size(set->group);
    int64_t *first_lanes = ARENA_NEW(&rank->arena, int64_t, size + 1);
    for (int i = 0; i <= size; i++) first_lanes[i] = index ? i : first_lane(rank->blueprint->tree, i, size);
    set->finished = ARENA_NEW(&rank->arena, int64_t, buckets->count);
    ExchangeSpec spec = {set->group,
                         first_lanes,
                         index ? NULL : store->neighbours,
                         index ? &store->stack : store->stacks,
                         rank->plan->trained_elements,
                         NORM_BLOCK,
                         buckets->items,
                         buckets->count,
                         add_on_device,
                         rank->device};
    return exchange_open(&spec, &set->exchange);
}

static void split_groups(Store *store) {
    Rank *rank = store->rank;
    store->neighbours = group_split(rank->replicas, rank->facts.replica / rank->facts.neighbours);
    store->sets = ARENA_NEW(&rank->arena, WeightSet, rank->plan->set_count);
    for (int i = 0; i < rank->plan->set_count; i++) {
        store->sets[i].group = group_split(
            rank->replicas, group_of_replica(blueprint_grouping(rank->blueprint, i - 1), rank->facts.replica));
        store->sets[i].neighbours = i ? 1 : rank->facts.neighbours;
    }
}

static Error *open_shared(Store *store) {
    Rank *rank = store->rank;
    int neighbours = rank->facts.neighbours, own = group_rank(store->neighbours);
    int64_t bytes = rank->plan->trained_elements * (int64_t)sizeof(float);
    // One more buffer than the folds write, for store_fold_zeros. It costs nothing unless that needs it.
    int buffers = lane_buffers(rank->blueprint->tree, rank->facts.replica, rank->blueprint->replicas) +
                  !rank->job->data.drop_last;
    TRY(shared_open(&store->gradients, store->neighbours, buffers * bytes));
    if (rank->job->parallel.shard_optimizer) TRY(shared_open(&store->common, store->neighbours, own ? 0 : bytes));
    store->stacks = ARENA_NEW(&rank->arena, float *, neighbours);
    store->copies = ARENA_NEW(&rank->arena, float *, neighbours);
    for (int i = 0; i < neighbours; i++) {
        store->stacks[i] = store->gradients.parts[i].data;
        store->copies[i] = store->common.count ? store->common.parts[0].data : NULL;
    }
    store->stack = store->stacks[own];
    for (int i = 0; i < rank->plan->set_count; i++) TRY(open_set(store, i));
    return NULL;
}

// These span the whole index space, but only what is used of them becomes resident.
static Error *open_private(Store *store) {
    const StagePlan *plan = store->rank->plan;
    size_t bytes = (size_t)plan->trained_elements * sizeof(float), tied_bytes = 0;
    store->owners = ARENA_NEW(&store->rank->arena, int, plan->trained_elements / NORM_BLOCK);
    for (int i = 0; i < plan->blueprint->weight_count; i++) {
        const Weight *weight = weight_at(store, i);
        for (GradientTree tree = 0; tree < TREE_COUNT; tree++)
            if (plan->places[i].gradient_offsets[tree] >= 0)
                store->owners[plan->places[i].gradient_offsets[tree] / NORM_BLOCK] = i;
        if (weight->home == plan->stage && weight->use.gradient_stage[TREE_LOOKUP] >= 0)
            tied_bytes = (size_t)max64((int64_t)tied_bytes, weight->count * (int64_t)sizeof(float));
    }
    TRY(pages_reserve(&store->fixed, (size_t)plan->fixed_elements * sizeof(float)));
    TRY(pages_reserve(&store->tied, tied_bytes));
    TRY(pages_reserve(&store->first_copies, plan->set_count > 1 ? bytes : 0));
    return pages_reserve(&store->own, plan->set_count > 1 || !store->common.count ? bytes : 0);
}

Error *store_open(Store *store, Rank *rank) {
    *store = (Store){rank};
    if (rank->blueprint->purpose == PURPOSE_TRAIN) {
        split_groups(store);
        TRY(group_agree(rank->world, open_shared(store)));
    }
    Error *error = open_private(store);
    return group_agree(rank->world, error ? error : load_weights(store));
}

void store_close(Store *store) {
    for (int i = 0; store->sets && i < store->rank->plan->set_count; i++) {
        exchange_close(store->sets[i].exchange);
        group_free(store->sets[i].group);
    }
    group_free(store->neighbours);
    shared_close(&store->common);
    shared_close(&store->gradients);
    Pages *pages[] = {&store->own, &store->fixed, &store->first_copies, &store->tied};
    for (int i = 0; i < COUNT_OF(pages); i++) pages_release(pages[i]);
}
