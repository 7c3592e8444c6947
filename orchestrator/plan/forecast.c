#include "orchestrator/plan/forecast.h"

#include <math.h>
#include <unistd.h>

// Rough: a rank's share of a network, and the pace of an optimizer.
static const double LINK_BYTES_PER_SECOND = 3e9, MESSAGE_SECONDS = 2e-5, UPDATES_PER_SECOND = 6e8;

static void describe_rank(Forecast *forecast, int replica, int stage, int neighbours) {
    const Blueprint *blueprint = &forecast->blueprint;
    const StagePlan *plan = &forecast->stages[stage];
    RankForecast *rank = &forecast->ranks[rank_of(blueprint, replica, stage)];
    *rank = (RankForecast){replica, stage, .memory = memory_use(plan, replica, neighbours)};
    for (int i = 0; i < blueprint->weight_count; i++)
        rank->parameters += plan->places[i].offset < 0 ? 0 : blueprint->weights[i].count;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        rank->flops += plan->programs[TRAIN_FULL].flops[phase] * (double)replica_share(blueprint, replica).count;
}

static void simulate(Forecast *forecast) {
    Blueprint *blueprint = &forecast->blueprint;
    double(*seconds)[PHASE_COUNT] = arena_allocate(&blueprint->arena, (size_t)blueprint->stages * sizeof *seconds);
    double ending = 0; // of the step: summing the gradients, and the update
    for (int r = 0; r < blueprint->replicas; r++)
        forecast->micro_batches = max_int(forecast->micro_batches, (int)replica_share(blueprint, r).count);
    forecast->tables = ARENA_NEW(&blueprint->arena, Timetable, blueprint->stages);
    for (int s = 0; s < blueprint->stages; s++) {
        forecast->tables[s] = timetable_make(&blueprint->arena, blueprint->job->parallel.schedule, s, blueprint->stages,
                                             forecast->micro_batches);
        for (Phase phase = 0; phase < PHASE_COUNT; phase++)
            seconds[s][phase] = forecast->stages[s].programs[TRAIN_FULL].seconds[phase];
        double elements = (double)forecast->stages[s].trained_elements, own = elements / blueprint->replicas;
        ending = fmax(ending, 2 * (elements - own) * sizeof(float) / LINK_BYTES_PER_SECOND + own / UPDATES_PER_SECOND);
    }
    forecast->simulation =
        timetable_simulate(&blueprint->arena, forecast->tables, blueprint->stages, forecast->micro_batches, seconds);
    int messages =
        blueprint->stages > 1 ? 2 * (forecast->micro_batches + blueprint->stages - 1) : 0; // one after another
    forecast->step_seconds = forecast->simulation.seconds + messages * MESSAGE_SECONDS + ending;
}

Error *forecast_open(Forecast *forecast, Job *job, int ranks) {
    *forecast = (Forecast){0};
    Blueprint *blueprint = &forecast->blueprint;
    TRY(blueprint_open(blueprint, job, PURPOSE_TRAIN, ranks));
    forecast->stages = ARENA_NEW(&blueprint->arena, StagePlan, blueprint->stages);
    forecast->ranks = ARENA_NEW(&blueprint->arena, RankForecast, ranks);
    bool fits_this_host = ranks <= sysconf(_SC_NPROCESSORS_ONLN);
    int neighbours = fits_this_host ? blueprint->replicas : 1;
    for (int s = 0; s < blueprint->stages; s++) {
        TRY(stage_plan_open(&forecast->stages[s], blueprint, s));
        for (int r = 0; r < blueprint->replicas; r++) describe_rank(forecast, r, s, neighbours);
    }
    simulate(forecast);
    return NULL;
}

void forecast_close(Forecast *forecast) {
    for (int s = 0; forecast->stages && s < forecast->blueprint.stages; s++) stage_plan_close(&forecast->stages[s]);
    blueprint_close(&forecast->blueprint);
}

int suggest_stages(Job *job, int ranks, int64_t rank_bytes) {
    enum { MOST_STAGES = 64 };
    Job trial = *job; // shares the job's memory, and is never freed
    trial.parallel.replicas = 0;
    trial.parallel.placement.count = 0;
    int best = 0;
    double best_excess = INFINITY, best_seconds = INFINITY;
    for (int stages = 1; stages <= min_int(ranks, MOST_STAGES); stages++) {
        if (ranks % stages) continue;
        Forecast forecast;
        trial.parallel.stages = stages;
        Error *error = forecast_open(&forecast, &trial, ranks);
        double excess = 0;
        for (int i = 0; i < ranks && !error; i++)
            excess = fmax(excess, (double)(forecast.ranks[i].memory.total - rank_bytes));
        if (!error && (excess < best_excess || (excess == best_excess && forecast.step_seconds < best_seconds))) {
            best = stages;
            best_excess = excess;
            best_seconds = forecast.step_seconds;
        }
        error_free(error);
        forecast_close(&forecast);
    }
    job->arena = trial.arena; // with whatever the trials have added
    return best;
}
