// comm/exchange.h: the two collectives that end a step on several replicas.
//
// REDUCE-SCATTER finishes the lane tree (see lanes.h), and leaves each replica with one slice of the whole sum.
// ALL-GATHER gives every replica all the slices of an array. MPI has both, but would add in an order of its own.
//
// They work in rounds. Here 4 replicas that share no memory start with the sums a, b, c and d, and a gradient has the
// quarters 0 to 3:
//
//                 at first    round 1, with the one next to it    round 2, with the one two away
//     replica 0   a: 0123     a + b: 01                           (a + b) + (c + d): 0
//     replica 1   b: 0123     a + b: 23                           (a + b) + (c + d): 2
//     replica 2   c: 0123     c + d: 01                           (a + b) + (c + d): 1
//     replica 3   d: 0123     c + d: 23                           (a + b) + (c + d): 3
//
// All-gather takes the same rounds backward. In general there is one round for each factor of the number of replicas.
// The first is among the LOCAL replicas, which are those that share memory, and their number must divide that of all.
// The other factors are primes. (So 4 local replicas take one round.) A replica sends each element of each unfinished
// subtree once at most.
//
// THE CALLER NEEDS A BARRIER. Local replicas work on each other's arrays in place: each reads its own part of them, and
// overwrites it with partial sums. Neither collective waits until they have finished. So between a collective and the
// next write to an array that it used, all local replicas must meet in a barrier, or in any other call that none leaves
// before all have entered it. (All-gather may follow reduce-scatter at once.) The trainer's barrier is
// step_totals_all_reduce.
#pragma once

#include "base/memory.h"
#include "comm/group.h"

// A part of the array that is exchanged on its own, so that it can leave as soon as it is ready.
typedef struct Parcel {
    Span span;    // whole blocks
    bool reduces; // false for one that is only ever gathered
} Parcel;

typedef struct ExchangeSpec {
    Group *replicas;
    Group *local;  // the run of replicas that share memory with this one, which may be just itself
    int64_t block; // slices end on multiples of this
    const Parcel *parcels;
    int parcel_count;
    // The rest is for reduce-scatter. An exchange that only gathers leaves it out.
    const int64_t *first_lanes; // of each replica, and then the number of lanes
    float *const *stacks;       // each local replica's buffer 0
    int64_t stride;             // elements from one buffer of a stack to the next
    void (*add)(void *context, float *sum, const float *a, const float *b, int64_t count);
    void *context;
} ExchangeSpec;

typedef struct Exchange Exchange;

// Collective over the local replicas. Close the exchange even after an error.
Error *exchange_open(const ExchangeSpec *spec, Exchange **result);
void exchange_close(Exchange *exchange);

// The slice of a span that a replica ends up with. It needs no exchange, so a plan can ask it too.
Span exchange_slice(Span span, int64_t block, int replica, int replicas, int local_replicas);

// The parcel's finished subtrees are on the stack. Parcels may start in any order.
void reduce_scatter_start(Exchange *exchange, int parcel);
// Takes the started parcels as far as they can go without waiting.
void reduce_scatter_poll(Exchange *exchange);
// Starts the parcels that are left, and waits until this replica's slice of each, in buffer 0, holds the whole sum. The
// rest of the stack is spoiled.
void reduce_scatter_finish(Exchange *exchange);

// Starts to complete an array of which each replica has its slices. `arrays` has each local replica's; they may be one
// and the same. The last parcel goes first, as a forward pass reads the weights. Each replica must wait for every
// parcel before it sends anything else in that group, since the tags are the same.
void all_gather_start(Exchange *exchange, float *const *arrays);
// Takes the parcels as far as they can go without waiting. Other replicas may be waiting for that.
void all_gather_poll(Exchange *exchange);
// Waits for that parcel, and for all that go before it.
void all_gather_wait(Exchange *exchange, int parcel);
