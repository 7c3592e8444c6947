// Opening and closing. Each phase ends with the ranks agreeing on its outcome, so that none is left waiting.
#include "orchestrator/train/trainer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/train/agreement.h"
#include "orchestrator/train/constants.h"
#include "orchestrator/train/parts.h"
#include "orchestrator/train/restore.h"

// Otherwise a wrong TUTTI_INSTRUCTION_SET would first be met, and blamed, while some node is compiled.
static Error *check_environment(void) {
    Device *trial = NULL;
    Error *error = host_device_create(1, &trial);
    device_destroy(trial);
    return error;
}

static Error *plan_rank(Trainer *trainer, const Job *job, Purpose purpose) {
    Rank *rank = &trainer->rank;
    RankFacts *facts = &rank->facts;
    TRY(check_environment());
    TRY(blueprint_open(&trainer->blueprint, job, purpose, facts->ranks, rank->warnings));
    rank->job = trainer->blueprint.job;
    rank->layout = trainer->blueprint.layout;
    facts->replica = replica_of_rank(rank->layout, facts->rank);
    facts->stage = stage_of_rank(rank->layout, facts->rank);
    facts->shard = shard_of_rank(rank->layout, facts->rank);
    TRY(stage_plan_open(&trainer->plan, &trainer->blueprint, facts->stage, facts->shard));
    blueprint_free_graphs(&trainer->blueprint);
    return NULL;
}

static void warn_about_cores(Warnings *warnings, const RankFacts *facts) {
    const Host *host = &facts->host;
    if (host->used_cores < host->cores && comm_was_launched())
        warnings_add(warnings, WARNING_UNUSED_CORES,
                     "the ranks on %s are bound to %d of its %d cores, and the rest stay unused; launch with "
                     "`mpirun --bind-to none` or `mpirun --map-by slot:PE=%d`",
                     host->name, host->used_cores, host->cores, max_int(host->cores / host->ranks, 1));
    else if (host->own_cores && facts->threads > host->own_cores)
        warnings_add(warnings, WARNING_TOO_MANY_THREADS, "parallel.threads is %d, but rank %d may use only %d core%s",
                     facts->threads, facts->rank, host->own_cores, host->own_cores == 1 ? "" : "s");
}

static Error *fit_on_host(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    RankFacts *facts = &rank->facts;
    rank->stage = group_split(rank->world, facts->stage);
    rank->shards = group_split(rank->stage, facts->replica);
    rank->replicas = group_split(rank->stage, facts->shard);
    bool may_share = trainer->blueprint.purpose == PURPOSE_TRAIN && !trainer->blueprint.slices_weights;
    facts->local_replicas = may_share ? count_local_replicas(rank->world, rank->replicas) : 1;
    rank->local = group_split(rank->replicas, facts->replica / facts->local_replicas);
    facts->memory = memory_use(&trainer->plan, facts->replica, facts->local_replicas);
    Group *host = group_split_by_host(rank->world);
    facts->host = host_survey(host);
    int64_t needed = group_sum(host, facts->memory.host.total - facts->memory.shared);
    group_free(host);
    facts->threads = rank->job->parallel.threads ? (int)rank->job->parallel.threads : facts->host.share;
    warn_about_cores(rank->warnings, facts);
    return memory_check(&trainer->plan, &facts->memory.host,
                        (MemoryPool){.name = facts->host.name,
                                     .ranks = facts->host.ranks,
                                     .needed = needed,
                                     .available = facts->host.memory_bytes});
}

static Error *open_device(Rank *rank) {
    DeviceKind kind = rank->job->parallel.device;
    Error *error = device_create(kind, rank->facts.host.own_turn, rank->facts.threads, &rank->device);
    if (error && kind != DEVICE_CPU)
        return error_wrap(error, "%s: parallel.device is \"%s\", but on %s", rank->job->path, device_kind_names[kind],
                          rank->facts.host.name);
    TRY(error);
    rank->facts.device = rank->device->description;
    return background_start(&rank->io);
}

// Collective. No rank has yet put more than a trial on its GPU.
static Error *fit_on_gpu(Rank *rank) {
    const RankFacts *facts = &rank->facts;
    Group *host = group_split_by_host(rank->world), *sharers = group_split(host, rank->device->gpu.index);
    MemoryPool gpu = {.name = arena_format(&rank->arena, "GPU %d of %s", rank->device->gpu.index, facts->host.name),
                      .ranks = group_size(sharers),
                      .needed = group_sum(sharers, facts->memory.gpu.total),
                      .available = rank->device->gpu.free_bytes};
    group_free(sharers);
    group_free(host);
    return memory_check(rank->plan, &facts->memory.gpu, gpu);
}

static Error *open_programs(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    bool trains = trainer->blueprint.purpose == PURPOSE_TRAIN;
    const WeightStore *evaluated = trainer_averages(trainer) ? &trainer->averages : &trainer->weights;
    TRY(pipeline_open(&trainer->pipeline, &trainer->weights, evaluated, trains ? &trainer->gradients : NULL));
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (trainer->blueprint.data[split]) TRY(loader_open(&trainer->loaders[split], rank, split));
    return share_open(&trainer->share, rank);
}

// What training needs after the gradient is found.
static Error *open_update(Trainer *trainer) {
    const WeightStore *averages = trainer_averages(trainer) ? &trainer->averages : NULL;
    trainer->order = batch_order_make(&trainer->blueprint, &trainer->rank.arena);
    step_totals_open(&trainer->totals, &trainer->rank);
    TRY(tied_weights_open(&trainer->tied, &trainer->weights, &trainer->gradients));
    TRY(optimizer_open(&trainer->optimizer, &trainer->weights, averages, &trainer->gradients));
    TRY(statistics_open(&trainer->statistics, &trainer->weights));
    TRY(anchors_open(&trainer->anchors, &trainer->weights, &trainer->gradients));
    return checkpointer_open(&trainer->checkpointer, &trainer->weights, averages, &trainer->optimizer,
                             &trainer->anchors);
}

static Error *verify_weights(const Blueprint *blueprint, Group *world) {
    if (blueprint->weights_origin != WEIGHTS_OF_CHECKPOINT) return NULL;
    return error_wrap(checkpoint_check_sum(world, blueprint->weights_file, blueprint->checkpoint_checksum),
                      "the run's newest weights are in %s", blueprint->weights_file);
}

// All that can be refused before any large allocation.
static Error *plan_and_check(Trainer *trainer, const Job *job, Purpose purpose) {
    Rank *rank = &trainer->rank;
    Group *world = rank->world;
    TRY(group_agree(world, plan_rank(trainer, job, purpose)));
    if (rank->facts.ranks > 1 || purpose == PURPOSE_TRAIN)
        TRY(group_agree(world, identity_find(rank->blueprint, &rank->identity)));
    TRY(agree_on_job(rank));
    TRY(verify_weights(rank->blueprint, world));
    TRY(group_agree(world, fit_on_host(trainer)));
    return purpose == PURPOSE_TRAIN ? constants_hash(rank->blueprint, world, &rank->identity.constants) : NULL;
}

static Error *open_parts(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    bool trains = trainer->blueprint.purpose == PURPOSE_TRAIN;
    TRY(group_agree(rank->world, open_device(rank)));
    if (rank->job->parallel.device != DEVICE_CPU) TRY(group_agree(rank->world, fit_on_gpu(rank)));
    if (rank->job->train.precision == PRECISION_BF16) compare_devices(rank);
    if (rank->job->train.precision == PRECISION_BF16 && !rank->device->multiplies_bf16)
        warnings_add(rank->warnings, WARNING_EMULATED_BF16,
                     "%s, so train.precision = \"bf16\" rounds the products' inputs and computes in float32; it will "
                     "not be faster",
                     rank->job->parallel.device == DEVICE_CPU
                         ? "this CPU has no bfloat16 instructions, or this build no oneDNN"
                         : "tutti does not use a GPU's tensor cores");
    trainer->teams = teams_open(rank);
    pieces_open(&trainer->pieces, rank, trainer->teams);
    TRY(weight_store_open(&trainer->weights, &trainer->pieces, trainer->teams));
    if (trainer_averages(trainer)) TRY(weight_store_open_averages(&trainer->averages, &trainer->weights));
    if (trains) TRY(gradient_stack_open(&trainer->gradients, rank, trainer->teams));
    TRY(group_agree(rank->world, open_programs(trainer)));
    if (trains) TRY(group_agree(rank->world, open_update(trainer)));
    for (Split split = 0; split < SPLIT_COUNT; split++)
        TRY(feed_transfers_open(&trainer->feed_transfers[split], rank, split));
    return NULL;
}

Error *trainer_open(const Job *job, Purpose purpose, Group *world, Warnings *warnings, Trainer **result) {
    Trainer *trainer = *result = allocate(1, sizeof *trainer);
    trainer->rank = (Rank){.facts = {.blueprint = &trainer->blueprint,
                                     .rank = group_rank(world),
                                     .ranks = group_size(world),
                                     .progress.best = NAN},
                           .job = job, // until its batch is settled
                           .blueprint = &trainer->blueprint,
                           .plan = &trainer->plan,
                           .world = world,
                           .warnings = warnings};
    TRY(plan_and_check(trainer, job, purpose));
    trainer->rank.activity_began = clock_seconds();
    TRY(open_parts(trainer));
    memset(trainer->rank.facts.seconds, 0, sizeof trainer->rank.facts.seconds); // opening is no part of a step's time
    trainer->rank.activity_began = clock_seconds();
    return NULL;
}

void trainer_close(Trainer *trainer) {
    if (!trainer) return;
    Rank *rank = &trainer->rank;
    trainer_finish_step(trainer);
    if (rank->device) device_finish(rank->device); // its queue may still use the memory that goes below
    trainer_close(trainer->predictor);
    checkpointer_close(&trainer->checkpointer);
    anchors_close(&trainer->anchors);
    for (Split split = 0; split < SPLIT_COUNT; split++) loader_close(&trainer->loaders[split]);
    for (Split split = 0; split < SPLIT_COUNT; split++) feed_transfers_close(&trainer->feed_transfers[split]);
    background_stop(rank->io);
    statistics_close(&trainer->statistics);
    optimizer_close(&trainer->optimizer);
    pipeline_close(&trainer->pipeline);
    gradient_stack_close(&trainer->gradients);
    weight_store_close(&trainer->averages);
    weight_store_close(&trainer->weights);
    device_destroy(rank->device);
    teams_close(rank, trainer->teams);
    group_free(rank->local);
    group_free(rank->replicas);
    group_free(rank->shards);
    group_free(rank->stage);
    pieces_close(&trainer->pieces);
    error_free(rank->pending_error);
    json_decref(rank->identity.constants);
    arena_free(&rank->arena);
    stage_plan_close(&trainer->plan);
    blueprint_close(&trainer->blueprint);
    free(trainer);
}

const RankFacts *trainer_facts(const Trainer *trainer) { return &trainer->rank.facts; }

void trainer_finish_step(Trainer *trainer) { weight_store_finish_gathering(&trainer->weights); }

void trainer_trace(Trainer *trainer, Trace *trace) {
    Rank *rank = &trainer->rank;
    rank_switch_activity(rank, rank->activity);
    rank->trace = trace;
    if (trace) trace->mark = rank->activity_began;
}

Error *trainer_restore(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    const char *folder = trainer->checkpointer.folder;
    TRY(group_agree(rank->world, rank_leads(rank) ? checkpoints_settle_replacements(folder) : NULL));
    TRY(checkpoint_restore(&trainer->checkpointer));
    TRY(written_weights_restore(trainer));
    return written_weights_warn_of_lost(trainer);
}

Error *trainer_begin(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    TRY(group_agree(rank->world, rank_leads(rank) ? anchors_open_files(&trainer->anchors) : NULL));
    TRY(written_weights_forget_lost(trainer));
    if (!trainer_is_fed(trainer))
        loader_start(&trainer->loaders[SPLIT_TRAIN], rank->facts.step + 1, trainer->blueprint.steps);
    return NULL;
}

Error *trainer_checkpoint(Trainer *trainer, CheckpointTiming timing) {
    trainer_finish_step(trainer);
    TRY(written_weights_outdate_results(trainer));
    checkpoint_start(&trainer->checkpointer);
    return timing == CHECKPOINT_NOW ? trainer_finish_checkpoint(trainer) : rank_agree(&trainer->rank);
}

Error *trainer_finish_checkpoint(Trainer *trainer) {
    checkpoint_finish(&trainer->checkpointer);
    checkpoint_wait_for_commit(&trainer->checkpointer);
    return rank_agree(&trainer->rank);
}
