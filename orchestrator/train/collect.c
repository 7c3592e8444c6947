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

// Floats from a rank's device to rank 0's host. `source` matters only on that rank.
static void collect_floats(const Rank *rank, int from, DevicePointer source, float *target, int64_t count) {
    enum { CHUNK = 1 << 18 };
    bool sends = from == rank->facts.rank;
    if (sends && rank_leads(rank)) {
        device_read(rank->device, target, source, float_bytes(count));
        return;
    }
    if (!sends && !rank_leads(rank)) return;
    float *staged = sends ? allocate((size_t)min64(CHUNK, count), sizeof *staged) : NULL;
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t bytes = float_bytes(min64(CHUNK, count - first));
        if (sends) {
            device_read(rank->device, staged, device_at(source, float_bytes(first)), bytes);
            message_send(rank->world, 0, TAG_COLLECT, staged, bytes);
        } else {
            message_receive(rank->world, from, TAG_COLLECT, target + first, bytes);
        }
    }
    free(staged);
}

// In chunks, so that no rank stages much.
static void collect_pieces(const Pieces *pieces, int parameter, DevicePointer array, Span span, float *values) {
    for (int64_t done = 0; done < span.count; done += PIECES_CHUNK)
        pieces_gather(pieces, parameter, array, 0, (Span){span.first + done, min64(PIECES_CHUNK, span.count - done)},
                      rank_leads(pieces->rank) ? values + done : NULL);
}

Error *collect_weight(const WeightStore *store, int parameter, int copy, Span span, float *values) {
    const Rank *rank = store->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    if (weight->home < 0)
        return rank_leads(rank) ? tensor_ref_read(&weight->start, span.first, span.count, DTYPE_F32, values) : NULL;
    if (weight_is_divided(weight)) {
        collect_pieces(store->pieces, parameter, weight_store_values(store, parameter).device, span, values);
        return NULL;
    }
    int from = rank_of(rank->layout, first_replica_of(rank->plan->sets[weight->set].grouping, copy), weight->home);
    DevicePointer source = device_at(weight_store_values(store, parameter).device, float_bytes(span.first));
    collect_floats(rank, from, source, values, span.count);
    return NULL;
}

Error *collect_copies(const WeightStore *store, int parameter, float *values) {
    const Weight *weight = &store->rank->blueprint->weights[parameter];
    Error *error = NULL;
    for (int copy = 0; copy < weight->copies; copy++) {
        float *target = rank_leads(store->rank) ? values + copy * weight->count : NULL;
        error = error_first(error, collect_weight(store, parameter, copy, (Span){.count = weight->count}, target));
    }
    return error;
}

void collect_gradient(const GradientStack *gradients, const Pieces *pieces, int parameter, float *values) {
    const Rank *rank = gradients->rank;
    const Weight *weight = &rank->blueprint->weights[parameter];
    DevicePointer gradient = gradient_stack_place(gradients, parameter, GRADIENT_DENSE).device;
    if (weight_is_divided(weight)) {
        collect_pieces(pieces, parameter, gradient, (Span){.count = weight->count}, values);
        return;
    }
    for (int replica = 0; replica < rank->layout.replicas; replica++) {
        int from = rank_of(rank->layout, replica, weight->home);
        Span own = from == rank->facts.rank ? owned_slice(rank, gradients->teams, parameter) : (Span){0}, slice = own;
        move_bytes(rank, from, 0, &own, &slice, sizeof slice);
        int copy = group_of_replica(rank->plan->sets[weight->set].grouping, replica);
        float *target = rank_leads(rank) ? values + copy * weight->count + slice.first : NULL;
        collect_floats(rank, from, device_at(gradient, float_bytes(slice.first)), target, slice.count);
    }
    if (!rank_leads(rank) || weight->copies == 1) return;
    // A copy's gradient is of the mean over its own group's samples, as the optimizer takes it.
    for (int64_t i = 0; i < weight->copies * weight->count; i++) values[i] *= (float)weight->copies;
}
