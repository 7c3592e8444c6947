// Every stage takes the weights in the same order, so these blocking messages cannot deadlock.
#include "orchestrator/train/tied_weights.h"

#include "comm/message.h"

Error *tied_weights_open(TiedWeights *tied, const WeightStore *weights, const GradientStack *gradients) {
    Rank *rank = weights->rank;
    *tied = (TiedWeights){.rank = rank, .weights = weights, .gradients = gradients};
    int64_t most_received = 0;
    for (int i = 0; i < rank->blueprint->weight_count; i++) {
        const Weight *weight = &rank->blueprint->weights[i];
        if (!weight_store_holds(weights, i) || !weight_is_in_set(weight) || !weight_is_tied(rank->blueprint, weight))
            continue;
        LIST_PUSH(&rank->arena, tied->parameters, i);
        int lookup_stage = weight->use.gradient_stage[GRADIENT_LOOKUP];
        if (weight->home == rank->facts.stage && lookup_stage >= 0 && lookup_stage != weight->home)
            most_received = max64(most_received, owned_slice(rank, weights->teams, i).count);
    }
    return mirror_reserve(rank->device, float_bytes(most_received), &tied->received);
}

static void send_to_stage(Rank *rank, int stage, Mirror values, int64_t count) {
    mirror_download(rank->device, values, float_bytes(count));
    rank_wait_for_device(rank);
    message_send(rank->world, rank_on_stage(rank, stage), TAG_TIED, values.host, float_bytes(count));
}

static void receive_from_stage(Rank *rank, int stage, Mirror values, int64_t count) {
    rank_wait_for_device(rank); // which may still be uploading what the host side held before
    message_receive(rank->world, rank_on_stage(rank, stage), TAG_TIED, values.host, float_bytes(count));
    mirror_upload(rank->device, values, float_bytes(count));
}

static void add_lookups(TiedWeights *tied, int parameter) {
    Rank *rank = tied->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    int lookup_stage = weight->use.gradient_stage[GRADIENT_LOOKUP], here = rank->facts.stage;
    Span slice = owned_slice(rank, tied->weights->teams, parameter);
    if (lookup_stage < 0 || !slice.count) return;
    Mirror lookups = tied->received;
    if (here == lookup_stage)
        lookups =
            mirror_at(gradient_stack_place(tied->gradients, parameter, GRADIENT_LOOKUP), float_bytes(slice.first));
    if (here != weight->home) {
        if (here == lookup_stage) send_to_stage(rank, weight->home, lookups, slice.count);
        return;
    }
    if (here != lookup_stage) receive_from_stage(rank, lookup_stage, lookups, slice.count);
    DevicePointer dense = gradient_stack_place(tied->gradients, parameter, GRADIENT_DENSE).device;
    device_add(rank->device, device_at(dense, float_bytes(slice.first)), lookups.device, slice.count);
}

void tied_weights_add_lookups(TiedWeights *tied) {
    for (int i = 0; i < tied->parameters.count; i++) add_lookups(tied, tied->parameters.items[i]);
}

static void send_update(TiedWeights *tied, int parameter) {
    Rank *rank = tied->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    Span slice = updated_slice(rank, tied->weights->teams, parameter);
    if (!slice.count) return;
    Mirror values = mirror_at(weight_store_values(tied->weights, parameter), float_bytes(slice.first));
    if (rank->facts.stage != weight->home) {
        receive_from_stage(rank, weight->home, values, slice.count);
        return;
    }
    for (int stage = 0; stage < rank->layout.stages; stage++)
        if (stage != weight->home && weight->use.on_stage[stage]) send_to_stage(rank, stage, values, slice.count);
}

void tied_weights_send_updates(TiedWeights *tied) {
    for (int i = 0; i < tied->parameters.count; i++) send_update(tied, tied->parameters.items[i]);
}
