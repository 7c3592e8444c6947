#include "orchestrator/train/weight_store.h"

Mirror weight_store_held(const WeightStore *store, int parameter) {
    if (!weight_store_holds(store, parameter)) return (Mirror){0};
    const Weight *weight = &store->rank->blueprint->weights[parameter];
    Mirror array = weight_is_in_set(weight) ? store->sets[weight->set].values : store->fixed;
    return mirror_at(array, float_bytes(store->rank->plan->places[parameter].offset));
}

Mirror weight_store_values(const WeightStore *store, int parameter) {
    if (!weight_store_holds(store, parameter)) return (Mirror){0};
    return mirror_at(weight_store_held(store, parameter), -float_bytes(held_slice(store->rank, parameter).first));
}

Stripes weight_stripes(const Rank *rank, int parameter) {
    const Weight *weight = &rank->blueprint->weights[parameter];
    return cut_elements(weight->use.cut, weight->shape, rank->facts.shard);
}

DevicePointer weight_store_for_evaluation(const WeightStore *store, int parameter) {
    const Weight *weight = &store->rank->blueprint->weights[parameter];
    if (weight->copies == 1 || !weight_store_holds(store, parameter))
        return weight_store_values(store, parameter).device;
    return device_at(store->sets[weight->set].first_copy.device,
                     float_bytes(store->rank->plan->places[parameter].offset));
}

static bool gathers_updates(const Rank *rank) {
    return rank->blueprint->purpose == PURPOSE_TRAIN && rank->job->parallel.shard_optimizer &&
           !rank->blueprint->slices_weights;
}

static bool has_copies(const Rank *rank, const Team *team) {
    return group_size(team->replicas) < rank->layout.replicas;
}

// Collective over the local replicas, the first of which provides the memory.
static Error *share_set(Rank *rank, const Team *team, StoredSet *set) {
    int64_t bytes = float_bytes(team->plan->elements);
    TRY(shared_open(&set->shared, team->local, group_rank(team->local) == 0 ? bytes : 0));
    set->host_arrays = ARENA_NEW(&rank->arena, float *, set->shared.count);
    for (int i = 0; i < set->shared.count; i++) set->host_arrays[i] = set->shared.parts[0].data;
    ExchangeSpec spec = team_exchange_spec(team);
    TRY(exchange_open(&spec, &set->exchange));
    TRY(mirror_around(rank->device, set->host_arrays[0], bytes, &set->values));
    set->gathering = gathering_make(rank, team, set->exchange, set->values, set->host_arrays);
    return NULL;
}

static Error *reserve_set(Rank *rank, const Team *team, StoredSet *set) {
    int64_t bytes = float_bytes(team->plan->elements);
    TRY(gathers_updates(rank) ? share_set(rank, team, set) : mirror_reserve(rank->device, bytes, &set->values));
    return has_copies(rank, team) ? mirror_reserve(rank->device, bytes, &set->first_copy) : NULL;
}

// Replicas that share the host side each read a part of it.
static Error *read_weight(const WeightStore *store, int parameter) {
    const Weight *weight = &store->rank->blueprint->weights[parameter];
    const Team *team = &store->teams[weight->set];
    int parts = 1, part = 0;
    if (weight_is_in_set(weight) && gathers_updates(store->rank)) {
        parts = group_size(team->local);
        part = group_rank(team->local);
    }
    Span held = held_slice(store->rank, parameter);
    int64_t first = held.count * part / parts, end = held.count * (part + 1) / parts;
    int64_t of_copy = weight->start_copies > 1 ? team->copy * weight->count : 0; // such a weight is not divided
    float *values = weight_store_held(store, parameter).host;
    return tensor_ref_read_part(&weight->start, weight_stripes(store->rank, parameter),
                                (Span){of_copy + held.first + first, end - first}, values + first);
}

static Error *read_weights(const WeightStore *store, bool are_in_sets) {
    const Blueprint *blueprint = store->rank->blueprint;
    for (int i = 0; i < blueprint->weight_count; i++) {
        const Weight *weight = &blueprint->weights[i];
        if (weight_store_holds(store, i) && weight->count && weight_is_in_set(weight) == are_in_sets)
            TRY(read_weight(store, i));
    }
    return NULL;
}

static Error *open_sets(WeightStore *store) {
    Rank *rank = store->rank;
    const StagePlan *plan = rank->plan;
    store->sets = ARENA_NEW(&rank->arena, StoredSet, plan->set_count);
    for (int i = 0; i < plan->set_count; i++)
        TRY(group_agree(rank->world, reserve_set(rank, &store->teams[i], &store->sets[i])));
    TRY(group_agree(rank->world, read_weights(store, /* are_in_sets = */ true)));
    for (int i = 0; i < plan->set_count; i++)
        mirror_upload(rank->device, store->sets[i].values, float_bytes(plan->sets[i].elements));
    device_finish(rank->device);
    return NULL;
}

static Error *open_fixed(WeightStore *store) {
    Rank *rank = store->rank;
    TRY(mirror_reserve(rank->device, float_bytes(rank->plan->fixed_elements), &store->fixed));
    TRY(read_weights(store, /* are_in_sets = */ false));
    mirror_upload(rank->device, store->fixed, float_bytes(rank->plan->fixed_elements));
    return NULL;
}

Error *weight_store_open(WeightStore *store, const Pieces *pieces, const Team *teams) {
    *store = (WeightStore){.rank = pieces->rank, .teams = teams, .pieces = pieces};
    TRY(group_agree(store->rank->world, open_fixed(store)));
    return open_sets(store);
}

Error *weight_store_open_averages(WeightStore *store, const WeightStore *weights) {
    *store = (WeightStore){
        .rank = weights->rank, .teams = weights->teams, .pieces = weights->pieces, .fixed = weights->fixed};
    return open_sets(store);
}

void weight_store_close(WeightStore *store) {
    if (!store->sets) return;
    for (int i = 0; i < store->rank->plan->set_count; i++) {
        exchange_close(store->sets[i].exchange);
        shared_close(&store->sets[i].shared);
    }
}

void weight_store_start_gathering(WeightStore *store) {
    Rank *rank = store->rank;
    if (rank->blueprint->slices_weights) {
        mirror_download(rank->device, store->sets[ORDINARY_SET].values,
                        float_bytes(rank->plan->sets[ORDINARY_SET].elements));
        rank_wait_for_device(rank);
    }
    if (!gathers_updates(rank)) return;
    for (int i = 0; i < rank->plan->set_count; i++) {
        gathering_start(&store->sets[i].gathering);
        // A rank passes parcels on only while it polls. Waiting for another set or a shard, it would hold the others
        // up.
        if (rank->plan->set_count > 1 || rank->layout.shards > 1) gathering_finish(&store->sets[i].gathering);
    }
}

void weight_store_poll(const WeightStore *store) { gathering_poll(&store->sets[ORDINARY_SET].gathering); }

void weight_store_await(const WeightStore *store, int parameter) {
    if (weight_is_in_set(&store->rank->blueprint->weights[parameter]))
        gathering_await(&store->sets[ORDINARY_SET].gathering, store->rank->plan->places[parameter].parcel);
}

void weight_store_finish_gathering(const WeightStore *store) {
    if (store->sets) gathering_finish(&store->sets[ORDINARY_SET].gathering);
}

void weight_store_broadcast_first_copies(WeightStore *store) {
    Rank *rank = store->rank;
    for (int i = 0; i < rank->plan->set_count; i++) {
        const StoredSet *set = &store->sets[i];
        int64_t bytes = float_bytes(rank->plan->sets[i].elements);
        if (!has_copies(rank, &store->teams[i]) || !bytes) continue;
        device_download(rank->device, set->first_copy.host, set->values.device, bytes);
        rank_wait_for_device(rank);
        group_broadcast(rank->replicas, 0, set->first_copy.host, bytes);
        mirror_upload(rank->device, set->first_copy, bytes);
    }
}

// Replicas may share the host side, so one of them writes it while none uses it.
void weight_store_write(WeightStore *store, int parameter, const float *values) {
    Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Mirror own = weight_store_held(store, parameter);
    Span held = weight_store_holds(store, parameter) ? held_slice(rank, parameter) : (Span){0};
    bool is_shared = weight_is_in_set(weight) && gathers_updates(rank);
    bool writes = !is_shared || group_rank(store->teams[weight->set].local) == 0;
    rank_wait_for_device(rank);
    group_barrier(rank->replicas);
    if (writes) stripes_pick(weight_stripes(rank, parameter), held, own.host, values, 0);
    group_barrier(rank->replicas);
    mirror_upload(rank->device, own, float_bytes(held.count));
    rank_wait_for_device(rank);
}
