// comm/exchange.h: finishes the lane tree across replicas, and spreads what each has made of its slice.
//
// The number of replicas is taken apart into factors, with one round for each: first the neighbours that share
// memory, then primes. In a round, replicas that hold adjacent runs of lanes divide their slice among themselves, and
// each merges the subtrees of its own part. A power of two thus takes log2 rounds, and a replica sends each element
// of each unfinished subtree once at most.
#pragma once

#include "comm/group.h"

typedef struct Span {
    int64_t first, count;
} Span;

typedef struct Bucket {
    Span span;    // whole blocks
    bool reduces; // false for one that is only ever gathered
} Bucket;

typedef struct ExchangeSpec {
    Group *replicas;
    const int64_t *first_lanes; // of each replica, and then the number of lanes
    Group *neighbours;          // this replica's run of those that share memory; NULL for none
    float *const *stacks;       // each neighbour's buffer 0, or just this replica's
    int64_t stride;             // elements from one buffer of a stack to the next
    int64_t block;              // slices end on multiples of this
    const Bucket *buckets;
    int bucket_count;
    void (*add)(void *context, float *sum, const float *a, const float *b, int64_t count);
    void *context;
} ExchangeSpec;

typedef struct Exchange Exchange;

// Collective over the neighbours. Close the exchange even after an error.
Error *exchange_open(const ExchangeSpec *spec, Exchange **result);
void exchange_close(Exchange *exchange);

// The slice of a span that a replica ends up with. It needs no exchange, so a plan can ask it too.
Span exchange_slice(Span span, int64_t block, int replica, int replicas, int neighbours);

// The bucket's finished subtrees are on the stack. Buckets may start in any order.
void exchange_start(Exchange *exchange, int bucket);
// Takes the started buckets as far as they can go without waiting.
void exchange_poll(Exchange *exchange);
// Starts the buckets that are left, and waits until this replica's slice of each, in buffer 0, holds the whole sum.
void exchange_finish(Exchange *exchange);

// Completes an array of which each replica has its slices. `copies` has each neighbour's; they may be one and the same.
void exchange_gather(Exchange *exchange, float *const *copies);
