// orchestrator/plan/forecast.h: what a launch would do, worked out on one process.
#pragma once

#include "orchestrator/plan/memory_use.h"

// The machines that a launch would get. Each takes that many consecutive ranks.
typedef struct Hosts {
    int ranks, threads; // the threads are those of one rank
    int64_t memory_bytes;
    bool share_memory;       // whether a host's replicas are taken to share their weights
    double flops_per_second; // of one thread, in a large product
} Hosts;

typedef struct RankForecast {
    int replica, stage, shard;
    int64_t parameters;
    double flops, shard_bytes; // in a step; the bytes are those that it sends to other shards
    MemoryUse memory;
} RankForecast;

typedef struct Forecast {
    Blueprint blueprint;
    Warnings warnings;
    Hosts hosts;
    int planned_shards; // of each stage; the others are taken to be like the first
    StagePlan *plans;
    RankForecast *ranks;
    int64_t fullest_host_bytes;
    // The replica with the most micro-batches sets the pace.
    int micro_batches;
    Timetable *tables;
    Simulation simulation;
    double step_seconds;
} Forecast;

// With `every_shard` false it is quicker, and a little off where a cut is uneven. Close it even after an error.
Error *forecast_open(Forecast *forecast, const Job *job, int ranks, Hosts hosts, bool every_shard);
void forecast_close(Forecast *forecast);

static inline const StagePlan *forecast_plan(const Forecast *forecast, int stage, int shard) {
    return &forecast->plans[stage * forecast->planned_shards + (shard < forecast->planned_shards ? shard : 0)];
}
static inline bool forecast_fits(const Forecast *forecast) {
    return forecast->fullest_host_bytes <= forecast->hosts.memory_bytes;
}
int64_t forecast_trained_parameters(const Forecast *forecast);
// The most that a rank would save if there were only one lane for each replica.
int64_t forecast_bytes_of_spare_lanes(const Forecast *forecast);
