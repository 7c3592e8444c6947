#include "orchestrator/plan/forecast.h"

#include <math.h>
#include <unistd.h>

// Rough: a rank's share of a network, and the pace of an optimizer.
static const double LINK_BYTES_PER_SECOND = 3e9, MESSAGE_SECONDS = 2e-5, UPDATES_PER_SECOND = 6e8;

static void describe_rank(Forecast *forecast, int replica, int stage, int local_replicas) {
    const Blueprint *blueprint = &forecast->blueprint;
    const StagePlan *plan = &forecast->stages[stage];
    RankForecast *rank = &forecast->ranks[rank_of(blueprint->layout, replica, stage)];
    *rank = (RankForecast){replica, stage, .memory = memory_use(plan, replica, local_replicas)};
    for (int i = 0; i < blueprint->weight_count; i++)
        rank->parameters += plan->places[i].offset < 0 ? 0 : blueprint->weights[i].count;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        rank->flops += plan_main_programs(plan)->flops[phase] * (double)replica_share(blueprint, replica).count;
}

static void simulate(Forecast *forecast) {
    Blueprint *blueprint = &forecast->blueprint;
    double(*seconds)[PHASE_COUNT] =
        arena_allocate(&blueprint->arena, (size_t)blueprint->layout.stages * sizeof *seconds);
    double ending = 0; // of the step: summing the gradients, and the update
    for (int r = 0; r < blueprint->layout.replicas; r++)
        forecast->micro_batches = max_int(forecast->micro_batches, (int)replica_share(blueprint, r).count);
    forecast->tables = ARENA_NEW(&blueprint->arena, Timetable, blueprint->layout.stages);
    for (int s = 0; s < blueprint->layout.stages; s++) {
        forecast->tables[s] = timetable_make(&blueprint->arena, blueprint->job->parallel.schedule, s,
                                             blueprint->layout.stages, forecast->micro_batches);
        for (Phase phase = 0; phase < PHASE_COUNT; phase++)
            seconds[s][phase] = plan_main_programs(&forecast->stages[s])->seconds[phase];
        double elements = (double)forecast->stages[s].trained_elements, own = elements / blueprint->layout.replicas;
        ending = fmax(ending, 2 * (elements - own) * sizeof(float) / LINK_BYTES_PER_SECOND + own / UPDATES_PER_SECOND);
    }
    forecast->simulation = timetable_simulate(&blueprint->arena, forecast->tables, blueprint->layout.stages,
                                              forecast->micro_batches, seconds);
    int messages = blueprint->layout.stages > 1 ? 2 * (forecast->micro_batches + blueprint->layout.stages - 1)
                                                : 0; // one after another
    forecast->step_seconds = forecast->simulation.seconds + messages * MESSAGE_SECONDS + ending;
}

Error *forecast_open(Forecast *forecast, const Job *job, int ranks) {
    *forecast = (Forecast){0};
    Blueprint *blueprint = &forecast->blueprint;
    TRY(blueprint_open_forecast(blueprint, job, ranks, &forecast->warnings));
    forecast->stages = ARENA_NEW(&blueprint->arena, StagePlan, blueprint->layout.stages);
    forecast->ranks = ARENA_NEW(&blueprint->arena, RankForecast, ranks);
    bool fits_this_host = ranks <= sysconf(_SC_NPROCESSORS_ONLN);
    int local_replicas = fits_this_host ? blueprint->layout.replicas : 1;
    for (int s = 0; s < blueprint->layout.stages; s++) {
        TRY(stage_plan_open(&forecast->stages[s], blueprint, s));
        for (int r = 0; r < blueprint->layout.replicas; r++) describe_rank(forecast, r, s, local_replicas);
    }
    simulate(forecast);
    return NULL;
}

void forecast_close(Forecast *forecast) {
    for (int s = 0; forecast->stages && s < forecast->blueprint.layout.stages; s++)
        stage_plan_close(&forecast->stages[s]);
    blueprint_close(&forecast->blueprint);
    warnings_free(&forecast->warnings);
}

int suggest_stages(const Job *job, int ranks, int64_t rank_bytes) {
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
            excess = fmax(excess, (double)(forecast.ranks[i].memory.host.total - rank_bytes));
        if (!error && (excess < best_excess || (excess == best_excess && forecast.step_seconds < best_seconds))) {
            best = stages;
            best_excess = excess;
            best_seconds = forecast.step_seconds;
        }
        error_free(error);
        forecast_close(&forecast);
    }
    return best;
}
