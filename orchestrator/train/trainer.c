// Opening and closing. Each phase ends with the ranks agreeing on its outcome, so that none is left waiting.
#include "orchestrator/train/trainer.h"

#include <stdlib.h>

#include "orchestrator/train/agreement.h"
#include "orchestrator/train/constants.h"
#include "orchestrator/train/parts.h"

static Error *plan_rank(Trainer *trainer, Job *job, Purpose purpose) {
    RankFacts *facts = &trainer->rank.facts;
    TRY(blueprint_open(&trainer->blueprint, job, purpose, facts->ranks));
    facts->replica = facts->rank % trainer->blueprint.replicas;
    facts->stage = facts->rank / trainer->blueprint.replicas;
    TRY(stage_plan_open(&trainer->plan, &trainer->blueprint, facts->stage));
    blueprint_free_graphs(&trainer->blueprint);
    return NULL;
}

static void warn_about_cores(Blueprint *blueprint, const RankFacts *facts) {
    const Host *host = &facts->host;
    if (host->used_cores < host->cores && comm_was_launched())
        warnings_add(blueprint->warnings, WARNING_UNUSED_CORES,
                     "the ranks on %s are bound to %d of its %d cores, and the rest stay unused; launch with "
                     "`mpirun --bind-to none` or `mpirun --map-by slot:PE=%d`",
                     host->name, host->used_cores, host->cores, max_int(host->cores / host->ranks, 1));
    else if (host->own_cores && facts->threads > host->own_cores)
        warnings_add(blueprint->warnings, WARNING_TOO_MANY_THREADS,
                     "parallel.threads is %d, but rank %d may use only %d core%s", facts->threads, facts->rank,
                     host->own_cores, host->own_cores == 1 ? "" : "s");
}

static Error *fit_on_host(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    RankFacts *facts = &rank->facts;
    rank->replicas = group_split(rank->world, facts->stage);
    facts->neighbours = trainer->blueprint.purpose == PURPOSE_TRAIN ? count_neighbours(rank->world, rank->replicas) : 1;
    facts->memory = memory_use(&trainer->plan, facts->replica, facts->neighbours);
    Group *host = group_split_by_host(rank->world);
    facts->host = host_survey(host);
    int64_t needed = group_sum(host, facts->memory.total - facts->memory.shared);
    group_free(host);
    facts->threads = rank->job->parallel.threads ? (int)rank->job->parallel.threads : facts->host.share;
    warn_about_cores(&trainer->blueprint, facts);
    return memory_check(&trainer->plan, facts->memory, needed, facts->host.memory_bytes, facts->host.name,
                        facts->host.ranks);
}

static Error *start_threads(Rank *rank) {
    TRY(cpu_device_create(rank->facts.threads, rank->job->instruction_set, &rank->device));
    rank->facts.device = rank->device->description;
    return background_start(&rank->io);
}

static Error *prepare_programs(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    bool trains = trainer->blueprint.purpose == PURPOSE_TRAIN;
    TRY(pipeline_open(&trainer->pipeline, rank, &trainer->store));
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (trainer->blueprint.data[split]) TRY(feeder_open(&trainer->feeders[split], rank, split));
    trainer->share = trains ? replica_share(&trainer->blueprint, rank->facts.replica) : (Span){0, 1};
    TRY(pages_reserve(&trainer->results, (size_t)(trainer->share.count * trainer->plan.result_bytes)));
    return trains ? prepare_steps(trainer) : NULL;
}

static Error *verify_weights(const Blueprint *blueprint, Group *world) {
    if (blueprint->weights_origin != WEIGHTS_OF_CHECKPOINT) return NULL;
    return error_wrap(checkpoint_verify(world, blueprint->weights_file, blueprint->checkpoint_checksum),
                      "the run's newest weights are in %s", blueprint->weights_file);
}

Error *trainer_open(Job *job, Purpose purpose, Group *world, Trainer **result) {
    Trainer *trainer = *result = allocate(1, sizeof *trainer);
    Rank *rank = &trainer->rank;
    *rank = (Rank){.facts = {&trainer->blueprint, group_rank(world), group_size(world)},
                   .job = job,
                   .blueprint = &trainer->blueprint,
                   .plan = &trainer->plan,
                   .world = world};
    TRY(agree_on_instruction_set(world, &job->instruction_set));
    TRY(group_agree(world, plan_rank(trainer, job, purpose)));
    if (rank->facts.ranks > 1 || purpose == PURPOSE_TRAIN)
        TRY(group_agree(world, identity_find(rank->blueprint, &rank->identity)));
    TRY(agree_on_job(rank));
    TRY(verify_weights(&trainer->blueprint, world));
    TRY(group_agree(world, fit_on_host(trainer)));
    if (purpose == PURPOSE_TRAIN) TRY(constants_hash(rank->blueprint, world, &rank->identity.constants));
    TRY(group_agree(world, start_threads(rank)));
    compare_devices(rank, &trainer->blueprint);
    if (job->train.precision == PRECISION_BF16 && !rank->device->multiplies_bf16)
        warnings_add(trainer->blueprint.warnings, WARNING_EMULATED_BF16,
                     "this CPU has no bfloat16 instructions, or this build no oneDNN, so train.precision = \"bf16\" "
                     "rounds the products' inputs and computes in float32; it will not be faster");
    TRY(store_open(&trainer->store, rank));
    TRY(group_agree(world, prepare_programs(trainer)));
    for (Split split = 0; split < SPLIT_COUNT; split++) TRY(deliveries_open(&trainer->deliveries[split], rank, split));
    rank->since = clock_seconds();
    return NULL;
}

void trainer_close(Trainer *trainer) {
    if (!trainer) return;
    Rank *rank = &trainer->rank;
    checkpointer_close(&trainer->checkpointer);
    anchors_close(&trainer->anchors);
    for (Split split = 0; split < SPLIT_COUNT; split++) feeder_close(&trainer->feeders[split]);
    for (Split split = 0; split < SPLIT_COUNT; split++) deliveries_close(&trainer->deliveries[split]);
    background_stop(rank->io);
    statistics_close(&trainer->statistics);
    optimizer_close(&trainer->optimizer);
    pipeline_close(&trainer->pipeline);
    store_close(&trainer->store);
    pages_release(&trainer->results);
    device_destroy(rank->device);
    group_free(rank->replicas);
    error_free(rank->trouble);
    json_decref(rank->identity.constants);
    arena_free(&rank->arena);
    stage_plan_close(&trainer->plan);
    blueprint_close(&trainer->blueprint);
    free(trainer);
}

const RankFacts *trainer_facts(const Trainer *trainer) { return &trainer->rank.facts; }

void trainer_trace(Trainer *trainer, Trace *trace) {
    Rank *rank = &trainer->rank;
    rank_turn_to(rank, rank->activity);
    rank->trace = trace;
    if (trace) trace->mark = rank->since;
}

Error *trainer_restore(Trainer *trainer) { return checkpoint_restore(&trainer->checkpointer, &trainer->blueprint); }

Error *trainer_begin(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    TRY(group_agree(rank->world, rank->facts.rank ? NULL : anchors_open_files(&trainer->anchors)));
    if (!trainer_is_fed(trainer)) feed_steps(trainer, rank->facts.step + 1, trainer->blueprint.steps);
    return NULL;
}

Error *trainer_checkpoint(Trainer *trainer, bool wait) {
    checkpoint_start(&trainer->checkpointer);
    return wait ? trainer_finish_checkpoint(trainer) : rank_agree(&trainer->rank);
}

Error *trainer_finish_checkpoint(Trainer *trainer) {
    checkpoint_finish(&trainer->checkpointer);
    checkpoint_wait_for_commit(&trainer->checkpointer);
    return rank_agree(&trainer->rank);
}
