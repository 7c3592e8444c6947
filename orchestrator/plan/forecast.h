// orchestrator/plan/forecast.h: what a launch would do, worked out on one process.
#pragma once

#include "orchestrator/plan/memory_use.h"

typedef struct RankForecast {
    int replica, stage;
    int64_t parameters;
    double flops; // in a step
    MemoryUse memory;
} RankForecast;

typedef struct Forecast {
    Blueprint blueprint;
    Warnings warnings;
    StagePlan *stages;
    RankForecast *ranks;
    // The replica with the most micro-batches sets the pace.
    int micro_batches;
    Timetable *tables;
    Simulation simulation;
    double step_seconds; // rough, on one thread to a rank: for comparing layouts
} Forecast;

// Close it even after an error.
Error *forecast_open(Forecast *forecast, const Job *job, int ranks);
void forecast_close(Forecast *forecast);
// The stages that should be fastest on that many ranks, among layouts whose ranks each fit in `rank_bytes` if any do.
int suggest_stages(const Job *job, int ranks, int64_t rank_bytes);
