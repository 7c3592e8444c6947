#include "orchestrator/train/sliced_weights.h"

#include <string.h>

// Replicas with micro-batches of different sizes wait for each other's gradients, so they must scatter them in one
// order. The compiler sees to that, unless a gradient is found in a later phase.
static Error *check_order_of_gradients(const Rank *rank) {
    for (int i = 1; i < rank->blueprint->variants.count; i++) {
        if (rank->blueprint->variants.items[i]->mode != MODE_TRAIN) continue;
        for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
            Indices own = rank->plan->programs[i].scatters[phase],
                    main = plan_main_programs(rank->plan)->scatters[phase];
            bool is_same = own.count == main.count;
            for (int j = 0; j < own.count && is_same; j++) is_same = own.items[j] == main.items[j];
            if (!is_same)
                return job_error(rank->job, "parallel.shard_weights",
                                 "a smaller micro-batch finds the model's gradients in another order than a full one; "
                                 "set data.drop_last = true, and give data.buckets one size if there are lengths");
        }
    }
    return NULL;
}

Error *sliced_weights_open(SlicedWeights *sliced, const WeightStore *trained, const WeightStore *evaluated,
                           GradientStack *gradients) {
    Rank *rank = trained->rank;
    *sliced = (SlicedWeights){.rank = rank, .trained = trained, .evaluated = evaluated, .gradients = gradients};
    if (!rank->blueprint->slices_weights || !gradients) return NULL;
    return check_order_of_gradients(rank);
}

// The one that a replica has in the turn's round, or -1.
static int64_t micro_batch_of(const SlicedWeights *sliced, const Turn *turn, int replica) {
    int64_t index = turn->round * sliced->rank->layout.replicas + replica;
    return index < turn->batch->micro_batches ? index : -1;
}

// Counting on from this one, so that they do not all turn to the same replica first.
static int peer_at(const Rank *rank, int distance) { return (rank->facts.replica + distance) % rank->layout.replicas; }

static Mirror slice_in(Mirror array, Span slice) { return mirror_at(array, float_bytes(slice.first)); }

static void start_sending(Rank *rank, SliceTransfers *transfers, int subject, int peer, Tag tag, Mirror array,
                          Span slice) {
    if (!slice.count) return;
    Request request =
        message_start_send(rank->replicas, peer, tag, slice_in(array, slice).host, float_bytes(slice.count));
    LIST_PUSH(&rank->arena, *transfers, (SliceTransfer){subject, request});
}

static void start_receiving(Rank *rank, SliceTransfers *transfers, int subject, int peer, Tag tag, Mirror array,
                            Span slice) {
    if (!slice.count) return;
    Request request =
        message_start_receive(rank->replicas, peer, tag, slice_in(array, slice).host, float_bytes(slice.count));
    LIST_PUSH(&rank->arena, *transfers, (SliceTransfer){subject, request});
}

enum { NO_SUBJECT = -1 };

// Waits for those of that subject, and forgets all that are done.
static void finish(SliceTransfers *transfers, int subject) {
    int kept = 0;
    for (int i = 0; i < transfers->count; i++) {
        SliceTransfer *transfer = &transfers->items[i];
        if (transfer->subject == subject) request_wait(&transfer->request);
        if (transfer->request.active) transfers->items[kept++] = *transfer;
    }
    transfers->count = kept;
}

static Mirror weight_for(const SlicedWeights *sliced, const Turn *turn, int parameter) {
    return weight_store_values(turn->batch->split == SPLIT_TRAIN ? sliced->trained : sliced->evaluated, parameter);
}

void sliced_weights_offer(SlicedWeights *sliced, const Turn *turn) {
    Rank *rank = sliced->rank;
    if (!rank->blueprint->slices_weights) return;
    rank_switch_activity(rank, TIME_COMMUNICATION);
    for (int i = 0; i < sliced->offers.count; i++)
        if (!request_done(&sliced->offers.items[i].request)) break;
    finish(&sliced->offers, NO_SUBJECT);
    for (int distance = 1; distance < rank->layout.replicas; distance++) {
        int peer = peer_at(rank, distance);
        int64_t index = micro_batch_of(sliced, turn, peer);
        if (index < 0) continue;
        const Variant *variant = blueprint_micro_batch(rank->blueprint, turn->batch, index).variant;
        Indices wanted = plan_programs(rank->plan, variant)->fetches[turn->phase];
        for (int i = 0; i < wanted.count; i++)
            start_sending(rank, &sliced->offers, 0, peer, TAG_WEIGHT_SLICES, weight_for(sliced, turn, wanted.items[i]),
                          held_slice(rank, wanted.items[i]));
    }
}

static void start_fetching(SlicedWeights *sliced, const Turn *turn, int parameter, Mirror room) {
    Rank *rank = sliced->rank;
    rank_wait_for_device(rank); // which may still be uploading what the host side held before
    for (int distance = 1; distance < rank->layout.replicas; distance++)
        start_receiving(rank, &sliced->fetches, parameter, peer_at(rank, distance), TAG_WEIGHT_SLICES, room,
                        plan_slice(rank->plan, parameter, peer_at(rank, distance)));
    Span own = held_slice(rank, parameter);
    memcpy(slice_in(room, own).host, slice_in(weight_for(sliced, turn, parameter), own).host,
           (size_t)float_bytes(own.count));
}

// Where the slice that comes from that far away lies in the room.
static Span place_in_room(const Rank *rank, int parameter, int distance) {
    int64_t longest = longest_slice(rank->plan->places[parameter].count, rank->layout.replicas);
    return (Span){(distance - 1) * longest, held_slice(rank, parameter).count};
}

static void start_scattering(SlicedWeights *sliced, const Turn *turn, const Event *event, Mirror gradient,
                             Mirror room) {
    Rank *rank = sliced->rank;
    const int parameter = parameter_of_slot(event->subject);
    if (!turn->is_idle) mirror_download(rank->device, gradient, event->bytes);
    rank_wait_for_device(rank);
    for (int distance = 1; distance < rank->layout.replicas; distance++) {
        int peer = peer_at(rank, distance);
        if (micro_batch_of(sliced, turn, peer) >= 0)
            start_receiving(rank, &sliced->scatters, event->subject, peer, TAG_GRADIENT_SLICES, room,
                            place_in_room(rank, parameter, distance));
        if (!turn->is_idle)
            start_sending(rank, &sliced->scatters, event->subject, peer, TAG_GRADIENT_SLICES, gradient,
                          plan_slice(rank->plan, parameter, peer));
    }
}

static void add_slices(SlicedWeights *sliced, const Turn *turn, int slot, Mirror gradient, Mirror room) {
    Rank *rank = sliced->rank;
    const int parameter = parameter_of_slot(slot), replicas = rank->layout.replicas;
    finish(&sliced->scatters, slot);
    rank_switch_activity(rank, TIME_COMPUTE);
    for (int replica = 0; replica < replicas && micro_batch_of(sliced, turn, replica) >= 0; replica++) {
        int distance = (replica - rank->facts.replica + replicas) % replicas;
        Mirror term = distance ? slice_in(room, place_in_room(rank, parameter, distance))
                               : slice_in(gradient, held_slice(rank, parameter));
        gradient_stack_add_slice(sliced->gradients, parameter, gradient_kind_of_slot(slot), term,
                                 accumulation_of(&sliced->rank->summing, micro_batch_of(sliced, turn, replica)));
    }
}

void sliced_weights_handle(SlicedWeights *sliced, const Turn *turn, const Event *event, const Mirror *operands) {
    if (event->kind == EVENT_SCATTER_GRADIENT) start_scattering(sliced, turn, event, operands[0], operands[1]);
    if (event->kind == EVENT_GRADIENT_SCATTERED) add_slices(sliced, turn, event->subject, operands[0], operands[1]);
    if (turn->is_idle) return;
    if (event->kind == EVENT_FETCH_WEIGHT) start_fetching(sliced, turn, event->subject, operands[0]);
    if (event->kind == EVENT_WEIGHT_FETCHED) {
        finish(&sliced->fetches, event->subject);
        mirror_upload(sliced->rank->device, operands[0], event->bytes);
    }
}

void sliced_weights_poll(SlicedWeights *sliced) {
    SliceTransfers *lists[] = {&sliced->offers, &sliced->fetches, &sliced->scatters};
    for (int i = 0; i < COUNT_OF(lists); i++)
        if (lists[i]->count) request_done(&lists[i]->items[lists[i]->count - 1].request);
}

void sliced_weights_flush(SlicedWeights *sliced) {
    while (sliced->offers.count) request_wait(&sliced->offers.items[--sliced->offers.count].request);
}
