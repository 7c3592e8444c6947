// orchestrator/plan/layout.h: how a launch's ranks divide into replicas, pipeline stages and shards.
//
// Those that send each other the most have consecutive ranks, and so tend to share a host: first a replica's shards,
// and then a stage's replicas. With 3 replicas, 2 stages and 2 shards:
//
//                replica 0     replica 1     replica 2
//     stage 0    ranks 0, 1    ranks 2, 3    ranks 4, 5
//     stage 1    ranks 6, 7    ranks 8, 9    ranks 10, 11
#pragma once

#include <stdio.h>

typedef struct RankLayout {
    int replicas, stages, shards;
} RankLayout;

static inline int ranks_of_stage(RankLayout layout) { return layout.replicas * layout.shards; }
// That of shard 0. The others follow it.
static inline int rank_of(RankLayout layout, int replica, int stage) {
    return stage * ranks_of_stage(layout) + replica * layout.shards;
}
static inline int shard_of_rank(RankLayout layout, int rank) { return rank % layout.shards; }
static inline int replica_of_rank(RankLayout layout, int rank) { return rank / layout.shards % layout.replicas; }
static inline int stage_of_rank(RankLayout layout, int rank) { return rank / ranks_of_stage(layout); }

typedef struct LayoutText {
    char chars[64];
} LayoutText;

// Such as "replicas 3 x stages 2". Shards follow only where there are several.
static inline LayoutText layout_text(RankLayout layout) {
    LayoutText text;
    snprintf(text.chars, sizeof text.chars,
             layout.shards > 1 ? "replicas %d x stages %d x shards %d" : "replicas %d x stages %d", layout.replicas,
             layout.stages, layout.shards);
    return text;
}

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
