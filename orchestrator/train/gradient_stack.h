// orchestrator/train/gradient_stack.h: a replica's partial sums of the gradient, and their way to the whole sum.
//
// comm/lanes.h explains the stack. The backward programs add to it on the device. The exchange works on its host side,
// which local replicas can read.
#pragma once

#include "comm/shared.h"
#include "orchestrator/train/slices.h"

typedef enum ParcelState {
    PARCEL_FILLING,     // micro-batches are still adding to it
    PARCEL_DOWNLOADING, // until the device reaches its mark
    PARCEL_EXCHANGING,
} ParcelState;

typedef struct ParcelProgress {
    ParcelState state;
    int64_t done_elements; // that the replica's last micro-batch has added to
    DeviceMark downloaded;
} ParcelProgress;

typedef struct GradientSet {
    Gathering gathering;
    Exchange *exchange;
    float **host_arrays; // where the set starts, in each local replica's buffer 0
    int subtrees;        // how many of this replica's buffers go into the exchange
    bool leaves_early;   // during the backward pass; a grouped set cannot, since its buffers are added up first
    ParcelProgress *parcels;
} GradientSet;

typedef struct GradientStack {
    Rank *rank;
    const Team *teams;
    SharedMemory shared;
    Mirror buffers; // plan->trained_elements floats each
    int subtrees;   // how many of them hold a sum after the replica's last micro-batch
    DevicePointer zeros;
    GradientSet *sets;
} GradientStack;

// Collective. Close it even after an error.
Error *gradient_stack_open(GradientStack *stack, Rank *rank, const Team *teams);
void gradient_stack_close(GradientStack *stack);

// A gradient's place in buffer 0, as weight_store_values gives a weight's. It points nowhere if this stage does not sum
// that gradient.
Mirror gradient_stack_place(const GradientStack *stack, int parameter, GradientKind kind);
// From a place in buffer 0 to the same place in another buffer.
static inline int64_t gradient_stack_buffer_offset(const GradientStack *stack, int buffer) {
    return float_bytes(buffer * stack->rank->plan->trained_elements);
}

// A micro-batch that a short step lacks still has its place in the tree, as zeros.
void gradient_stack_add_zeros(GradientStack *stack, Accumulation accumulation);
// With sliced weights: adds this replica's slice of a micro-batch's gradient, which is on the host side of `term`.
void gradient_stack_add_slice(GradientStack *stack, int parameter, GradientKind kind, Mirror term,
                              Accumulation accumulation);

// The replica's last micro-batch has added this gradient. If that completes a parcel, the parcel starts on its way
// while the backward pass goes on.
void gradient_stack_gradient_done(GradientStack *stack, int parameter, GradientKind kind);
// Takes such parcels as far as they can go without waiting.
void gradient_stack_poll(GradientStack *stack);

// Collective: leaves the whole step's gradient of this replica's own slices in buffer 0.
void gradient_stack_reduce_scatter(GradientStack *stack);
// Collective: then fills in the other replicas' slices, for an optimizer that is not sharded.
void gradient_stack_all_gather(GradientStack *stack);
