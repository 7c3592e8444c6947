#include "orchestrator/plan/forecast.h"

#include <math.h>

#include "orchestrator/plan/pace.h"

static int local_replicas(const Forecast *forecast) {
    const RankLayout layout = forecast->blueprint.layout;
    return forecast->hosts.share_memory ? min_int(max_int(forecast->hosts.ranks / layout.shards, 1), layout.replicas)
                                        : 1;
}

static RankForecast describe_rank(const Forecast *forecast, int number) {
    const Blueprint *blueprint = &forecast->blueprint;
    const RankLayout layout = blueprint->layout;
    RankForecast rank = {replica_of_rank(layout, number), stage_of_rank(layout, number), shard_of_rank(layout, number)};
    const StagePlan *plan = forecast_plan(forecast, rank.stage, rank.shard);
    rank.memory = memory_use(plan, rank.replica, local_replicas(forecast));
    for (int i = 0; i < blueprint->weight_count; i++)
        if (plan->places[i].offset >= 0) rank.parameters += plan_held_elements(plan, i, rank.replica);
    const double micro_batches = (double)replica_share(blueprint, rank.replica).count;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        rank.flops += plan_main_programs(plan)->flops[phase] * micro_batches;
        rank.shard_bytes += (double)plan_main_programs(plan)->shard_traffic[phase].bytes * micro_batches;
    }
    return rank;
}

static void describe_ranks(Forecast *forecast, int ranks) {
    int64_t host_bytes = 0;
    forecast->ranks = ARENA_NEW(&forecast->blueprint.arena, RankForecast, ranks);
    for (int i = 0; i < ranks; i++) {
        forecast->ranks[i] = describe_rank(forecast, i);
        if (i % forecast->hosts.ranks == 0) host_bytes = 0;
        host_bytes += forecast->ranks[i].memory.host.total - forecast->ranks[i].memory.shared;
        forecast->fullest_host_bytes = max64(forecast->fullest_host_bytes, host_bytes);
    }
}

// The link between ranks that lie within runs of that many.
static Link link_within(const Forecast *forecast, int ranks) {
    return forecast->hosts.ranks % ranks == 0 ? LINK_IN_HOST : LINK_BETWEEN_HOSTS;
}

static double phase_seconds(const Forecast *forecast, const Stage *programs, Phase phase) {
    const RankLayout layout = forecast->blueprint.layout;
    double computing = pace_computing(programs, phase, forecast->hosts.flops_per_second) / forecast->hosts.threads +
                       pace_sending(programs->shard_traffic[phase], link_within(forecast, layout.shards));
    // At each of their many messages, shards wait for whichever is slowest just then.
    static const double LOST_TO_WAITING = 1.08;
    if (layout.shards > 1) computing *= LOST_TO_WAITING;
    // A rank copies the slices itself, but a network carries them while it computes.
    Traffic slices = programs->slice_traffic[phase];
    return fmax(computing + pace_sending(slices, LINK_IN_HOST),
                pace_sending(slices, link_within(forecast, ranks_of_stage(layout))));
}

// Summing the replicas' gradients, the update, and handing out the new weights.
static double ending_seconds(const Forecast *forecast, const StagePlan *plan) {
    const Blueprint *blueprint = &forecast->blueprint;
    const int64_t elements = plan->trained_elements, slice = elements / blueprint->layout.replicas;
    if (blueprint->slices_weights) return pace_updating(elements) / forecast->hosts.threads;
    Traffic exchange = {.bytes = 2 * float_bytes(elements - slice)};
    return pace_sending(exchange, link_within(forecast, ranks_of_stage(blueprint->layout))) +
           pace_updating(blueprint->job->parallel.shard_optimizer ? slice : elements) / forecast->hosts.threads;
}

static void simulate(Forecast *forecast, int ranks) {
    Blueprint *blueprint = &forecast->blueprint;
    const int stages = blueprint->layout.stages;
    double(*seconds)[PHASE_COUNT] = arena_allocate(&blueprint->arena, (size_t)stages * sizeof *seconds);
    double ending = 0;
    for (int r = 0; r < blueprint->layout.replicas; r++)
        forecast->micro_batches = max_int(forecast->micro_batches, (int)replica_share(blueprint, r).count);
    forecast->tables = ARENA_NEW(&blueprint->arena, Timetable, stages);
    for (int s = 0; s < stages; s++) {
        forecast->tables[s] =
            timetable_make(&blueprint->arena, blueprint->job->parallel.schedule, s, stages, forecast->micro_batches);
        for (int shard = 0; shard < forecast->planned_shards; shard++) {
            const StagePlan *plan = forecast_plan(forecast, s, shard);
            for (Phase phase = 0; phase < PHASE_COUNT; phase++)
                seconds[s][phase] = fmax(seconds[s][phase], phase_seconds(forecast, plan_main_programs(plan), phase));
            ending = fmax(ending, ending_seconds(forecast, plan));
        }
    }
    forecast->simulation =
        timetable_simulate(&blueprint->arena, forecast->tables, stages, forecast->micro_batches, seconds);
    Traffic in_turn = {.messages = stages > 1 ? 2 * (forecast->micro_batches + stages - 1) : 0};
    forecast->step_seconds =
        forecast->simulation.seconds + pace_sending(in_turn, link_within(forecast, ranks)) + ending;
}

Error *forecast_open(Forecast *forecast, const Job *job, int ranks, Hosts hosts, bool every_shard) {
    *forecast = (Forecast){.hosts = hosts};
    Blueprint *blueprint = &forecast->blueprint;
    TRY(blueprint_open_forecast(blueprint, job, ranks, &forecast->warnings));
    const int shards = forecast->planned_shards = every_shard ? blueprint->layout.shards : 1;
    forecast->plans = ARENA_NEW(&blueprint->arena, StagePlan, blueprint->layout.stages * shards);
    for (int i = 0; i < blueprint->layout.stages * shards; i++)
        TRY(stage_plan_open(&forecast->plans[i], blueprint, i / shards, i % shards));
    describe_ranks(forecast, ranks);
    simulate(forecast, ranks);
    return NULL;
}

void forecast_close(Forecast *forecast) {
    for (int i = 0; i < forecast->blueprint.layout.stages * forecast->planned_shards; i++)
        stage_plan_close(&forecast->plans[i]);
    blueprint_close(&forecast->blueprint);
    warnings_free(&forecast->warnings);
}

int64_t forecast_trained_parameters(const Forecast *forecast) {
    int64_t count = 0;
    for (int i = 0; i < forecast->blueprint.weight_count; i++)
        if (weight_is_trained(&forecast->blueprint.weights[i])) count += forecast->blueprint.weights[i].count;
    return count;
}

int64_t forecast_bytes_of_spare_lanes(const Forecast *forecast) {
    const Blueprint *blueprint = &forecast->blueprint;
    Blueprint fewer = *blueprint; // shares its memory
    fewer.tree.lanes = blueprint->layout.replicas;
    int buffers = 0;
    int64_t elements = 0;
    for (int r = 0; r < blueprint->layout.replicas; r++)
        buffers = max_int(buffers, plan_gradient_buffers(blueprint, r) - plan_gradient_buffers(&fewer, r));
    for (int s = 0; s < blueprint->layout.stages; s++)
        elements = max64(elements, forecast_plan(forecast, s, 0)->trained_elements);
    return buffers * float_bytes(elements);
}
