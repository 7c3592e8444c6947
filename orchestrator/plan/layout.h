// orchestrator/plan/layout.h: how a launch's ranks divide into replicas and pipeline stages.
//
// The replicas of a stage have consecutive ranks, and so tend to share a host, since gradients outweigh what crosses
// between stages. With 3 replicas and 2 stages:
//
//                replica 0   replica 1   replica 2
//     stage 0    rank 0      rank 1      rank 2
//     stage 1    rank 3      rank 4      rank 5
#pragma once

typedef struct RankLayout {
    int replicas, stages;
} RankLayout;

static inline int rank_of(RankLayout layout, int replica, int stage) { return stage * layout.replicas + replica; }
static inline int replica_of_rank(RankLayout layout, int rank) { return rank % layout.replicas; }
static inline int stage_of_rank(RankLayout layout, int rank) { return rank / layout.replicas; }

// Replicas that are `stride` apart form groups of `size`. Each group trains its own copy of some weights.
typedef struct Grouping {
    int size, stride;
} Grouping;

static inline int group_of_replica(Grouping g, int replica) {
    return replica % g.stride + g.stride * (replica / (g.stride * g.size));
}
static inline int first_replica_of(Grouping g, int group) {
    return group % g.stride + group / g.stride * g.stride * g.size;
}
