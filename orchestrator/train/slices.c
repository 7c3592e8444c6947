#include "orchestrator/train/slices.h"

Team *teams_open(Rank *rank) {
    Team *teams = ARENA_NEW(&rank->arena, Team, rank->plan->set_count);
    for (int set = 0; set < rank->plan->set_count; set++) {
        Team *team = &teams[set];
        team->plan = &rank->plan->sets[set];
        team->copy = group_of_replica(team->plan->grouping, rank->facts.replica);
        team->replicas = group_split(rank->replicas, team->copy);
        // A group's replicas need not be on one host, so there each keeps its memory to itself.
        int sharing = set == ORDINARY_SET ? group_size(rank->local) : 1;
        team->local = group_split(team->replicas, group_rank(team->replicas) / sharing);
    }
    return teams;
}

void teams_close(const Rank *rank, Team *teams) {
    if (!teams) return;
    for (int set = 0; set < rank->plan->set_count; set++) {
        group_free(teams[set].local);
        group_free(teams[set].replicas);
    }
}

static Span slice_of_member(const Team *team, int parcel, int member) {
    return exchange_slice(team->plan->parcels.items[parcel].span, NORM_BLOCK, member, group_size(team->replicas),
                          group_size(team->local));
}

Span team_slice(const Team *team, int parcel) { return slice_of_member(team, parcel, group_rank(team->replicas)); }

ExchangeSpec team_exchange_spec(const Team *team) {
    return (ExchangeSpec){.replicas = team->replicas,
                          .local = team->local,
                          .block = NORM_BLOCK,
                          .parcels = team->plan->parcels.items,
                          .parcel_count = team->plan->parcels.count};
}

// The part of a slice that lies in a weight of `count` elements at that offset, as elements of the weight.
static Span clipped(Span slice, int64_t offset, int64_t count) {
    return span_overlap((Span){slice.first - offset, slice.count}, (Span){.count = count});
}

Span held_slice(const Rank *rank, int parameter) {
    if (rank->blueprint->weights[parameter].is_sliced) return plan_slice(rank->plan, parameter, rank->facts.replica);
    return (Span){.count = rank->plan->places[parameter].count};
}

static Span owned_by(const Rank *rank, const Team *teams, int parameter, int member) {
    const Weight *weight = &rank->blueprint->weights[parameter];
    const Place *place = &rank->plan->places[parameter];
    if (weight->is_sliced) return plan_slice(rank->plan, parameter, member);
    if (!weight_is_trained(weight)) return (Span){.count = member == 0 ? place->count : 0};
    if (weight->use.is_sparse) // it has no parcel, and owning is only about who saves what
        return clipped(exchange_slice((Span){.count = round_up(weight->count, NORM_BLOCK)}, NORM_BLOCK, member,
                                      rank->layout.replicas, 1),
                       0, weight->count);
    Span slice = slice_of_member(&teams[weight->set], place->parcel, member);
    return clipped(slice, place->offset, place->count);
}

static int own_member(const Rank *rank, const Team *teams, int parameter) {
    return group_rank(teams[rank->blueprint->weights[parameter].set].replicas);
}

Span owned_slice(const Rank *rank, const Team *teams, int parameter) {
    return owned_by(rank, teams, parameter, own_member(rank, teams, parameter));
}

Span slice_updated_by(const Rank *rank, const Team *teams, int parameter, int member) {
    if (rank->job->parallel.shard_optimizer && !rank->blueprint->weights[parameter].use.is_sparse)
        return owned_by(rank, teams, parameter, member);
    return (Span){.count = rank->plan->places[parameter].count};
}

Span updated_slice(const Rank *rank, const Team *teams, int parameter) {
    return slice_updated_by(rank, teams, parameter, own_member(rank, teams, parameter));
}

Gathering gathering_make(Rank *rank, const Team *team, Exchange *exchange, Mirror array, float *const *host_arrays) {
    return (Gathering){rank,  team,        exchange,
                       array, host_arrays, ARENA_NEW(&rank->arena, bool, team->plan->parcels.count)};
}

void gathering_start(Gathering *gathering) {
    const Team *team = gathering->team;
    if (team_is_alone(team)) return;
    for (int parcel = 0; parcel < team->plan->parcels.count; parcel++) {
        Span slice = team_slice(team, parcel);
        mirror_download(gathering->rank->device, mirror_at(gathering->array, float_bytes(slice.first)),
                        float_bytes(slice.count));
        gathering->is_awaited[parcel] = true;
    }
    rank_wait_for_device(gathering->rank);
    all_gather_start(gathering->exchange, gathering->host_arrays);
    gathering->is_under_way = true;
}

void gathering_poll(Gathering *gathering) {
    if (gathering->is_under_way) all_gather_poll(gathering->exchange);
}

void gathering_await(Gathering *gathering, int parcel) {
    if (!gathering->is_under_way || !gathering->is_awaited[parcel]) return;
    Activity before = rank_switch_activity(gathering->rank, TIME_COMMUNICATION);
    all_gather_wait(gathering->exchange, parcel);
    Span span = gathering->team->plan->parcels.items[parcel].span;
    mirror_upload(gathering->rank->device, mirror_at(gathering->array, float_bytes(span.first)),
                  float_bytes(span.count));
    gathering->is_awaited[parcel] = false;
    rank_switch_activity(gathering->rank, before);
}

void gathering_finish(Gathering *gathering) {
    if (!gathering->is_under_way) return;
    for (int parcel = 0; parcel < gathering->team->plan->parcels.count; parcel++) gathering_await(gathering, parcel);
    gathering->is_under_way = false;
    rank_wait_for_device(gathering->rank); // the host side may be shared, and so be written by a replica that is ahead
}
