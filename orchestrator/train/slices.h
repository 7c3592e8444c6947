// orchestrator/train/slices.h: which part of each trained weight is whose.
//
// The replicas that train a set of weights together divide each of its parcels into slices. A replica OWNS one slice:
// it gets that part of the summed gradient, adds up its squares for the norm, and saves that part of the weights in a
// checkpoint. With parallel.shard_optimizer it also updates only that part.
#pragma once

#include "orchestrator/train/rank.h"

// The replicas that train one set of weights (see plan/blueprint.h) together with this one. Without model.grouped there
// is only the ordinary set, and its team is all the replicas.
typedef struct Team {
    const SetPlan *plan;
    Group *replicas;
    Group *local; // those of them that share memory with this one
    int copy;     // the one that they train
} Team;

// Collective. Returns one team for each set.
Team *teams_open(Rank *rank);
void teams_close(const Rank *rank, Team *teams); // accepts NULL

static inline bool team_is_alone(const Team *team) { return group_size(team->replicas) == 1; }
// The part of a parcel that this replica owns, as elements of the set.
Span team_slice(const Team *team, int parcel);
// A spec for all-gather, which reduce-scatter can complete.
ExchangeSpec team_exchange_spec(const Team *team);

// These give elements of this shard's part of one weight. The first is all that this rank has of it.
Span held_slice(const Rank *rank, int parameter);
// Of a weight that is not trained or sliced, replica 0 owns all.
Span owned_slice(const Rank *rank, const Team *teams, int parameter);
Span updated_slice(const Rank *rank, const Team *teams, int parameter);
// The same for any member of the weight's team.
Span slice_updated_by(const Rank *rank, const Team *teams, int parameter, int member);

// Completes a set's array on the device, of which each replica has its own slices there. The device may use one parcel
// while others are still under way.
typedef struct Gathering {
    Rank *rank;
    const Team *team;
    Exchange *exchange;
    Mirror array;
    float *const *host_arrays; // the host side of each local replica's array
    bool *is_awaited;          // by parcel: whether the device has yet to get it
    bool is_under_way;
} Gathering;

Gathering gathering_make(Rank *rank, const Team *team, Exchange *exchange, Mirror array, float *const *host_arrays);
// Collective over the team.
void gathering_start(Gathering *gathering);
// The rest do nothing unless it is under way.
void gathering_poll(Gathering *gathering);
void gathering_await(Gathering *gathering, int parcel);
// Awaits every parcel. The team must do so before its next exchange.
void gathering_finish(Gathering *gathering);
