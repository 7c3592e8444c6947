// One optimizer step: the timetable, the sum over replicas, the ledger, and the update.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "orchestrator/train/parts.h"
#include "runtime/kernels/accumulate.h"

// How many of the replica's micro-batches the batch has.
static int own_micro_batches(const Trainer *trainer, const Batch *batch) {
    return (int)max64(min64(trainer->share.count, batch->micro_batches - trainer->share.first), 0);
}

double result_total(const Result *result, const char *results, int64_t samples) {
    const float *values = (const float *)(const void *)(results + result->offset);
    double sum = 0;
    for (int64_t i = 0; i < min64(samples, shape_count(result->shape)); i++) sum += values[i];
    return sum;
}

int64_t loss_terms(const Blueprint *blueprint, MicroBatch micro) {
    const Compiled *compiled = &blueprint->compiled[micro.variant];
    if (blueprint->job->loss.kind == LOSS_OUTPUT) return 1;
    return shape_count(compiled->streams[blueprint->target].shape) / compiled->request.samples * micro.samples;
}

static double *squares_of(const Trainer *trainer) {
    return trainer->ledger->numbers + trainer->blueprint.tree.micro_batches;
}

Error *prepare_steps(Trainer *trainer) {
    Rank *rank = &trainer->rank;
    const Blueprint *blueprint = &trainer->blueprint;
    Batch last = blueprint_batch(blueprint, SPLIT_TRAIN, blueprint->steps_per_epoch);
    for (int i = 0; i < 2; i++)
        trainer->timetables[i] =
            timetable_make(&rank->arena, rank->job->parallel.schedule, rank->facts.stage, blueprint->stages,
                           i ? own_micro_batches(trainer, &last) : (int)trainer->share.count);
    LaneStack stack = {blueprint->tree.lanes};
    trainer->folds = ARENA_NEW(&rank->arena, Fold, trainer->share.count);
    for (int64_t i = 0; i < trainer->share.count; i++)
        trainer->folds[i] = lane_stack_fold(&stack, blueprint->tree, trainer->share.first + i);
    trainer->ledger_bytes =
        (int64_t)sizeof(Ledger) + (blueprint->tree.micro_batches + blueprint->norm_blocks) * (int64_t)sizeof(double);
    trainer->ledger = arena_allocate(&rank->arena, (size_t)trainer->ledger_bytes);
    TRY(optimizer_open(&trainer->optimizer, rank, &trainer->store, squares_of(trainer)));
    TRY(statistics_open(&trainer->statistics, rank));
    TRY(anchors_open(&trainer->anchors, rank));
    return checkpointer_open(&trainer->checkpointer, &trainer->store, &trainer->optimizer, &trainer->anchors);
}

void feed_steps(Trainer *trainer, int64_t first, int64_t last) {
    feeder_start(&trainer->feeders[SPLIT_TRAIN],
                 route_of(&trainer->blueprint, SPLIT_TRAIN, trainer->rank.facts.replica, first, last));
}

// The number that the step's loss is a mean over. Only the loss's stage knows how many labels count, or needs to.
static int64_t count_terms(Trainer *trainer, const Batch *batch) {
    Rank *rank = &trainer->rank;
    int64_t terms = 0;
    if (rank->job->loss.kind != LOSS_CROSS_ENTROPY) {
        for (int64_t m = 0; m < batch->micro_batches; m++)
            terms += loss_terms(rank->blueprint, blueprint_micro_batch(rank->blueprint, batch, m));
        return terms;
    }
    if (compiled_result(blueprint_main(rank->blueprint), RESULT_LOSS, 0)->stage != rank->facts.stage) return 0;
    if (own_micro_batches(trainer, batch)) terms = feeder_next(&trainer->feeders[SPLIT_TRAIN])->counted_in_step;
    rank_turn_to(rank, TIME_IDLE);
    return group_sum(rank->replicas, terms);
}

static char *results_of(const Trainer *trainer, int own) {
    return (char *)trainer->results.data + own * trainer->plan.result_bytes;
}

static void take_turn(Trainer *trainer, const Batch *batch, Turn turn, float loss_weight) {
    Rank *rank = &trainer->rank;
    Pipeline *pipeline = &trainer->pipeline;
    StepSettings *settings = pipeline->settings;
    MicroBatch micro = blueprint_micro_batch(rank->blueprint, batch, trainer->share.first + turn.micro_batch);
    char *results = results_of(trainer, turn.micro_batch);
    int frame = turn.micro_batch % trainer->plan.frames;
    settings->random[2] = micro.first - batch->first;
    int stages = rank->blueprint->stages,
        along = turn.phase == PHASE_FORWARD ? rank->facts.stage : stages - 1 - rank->facts.stage;
    trainer->culprit.moment = (settings->random[2] * PHASE_COUNT + turn.phase) * stages + along;
    if (turn.phase == PHASE_FORWARD) {
        statistics_expect(rank, micro.variant, results);
        pipeline_run(pipeline, micro.variant, turn.phase, frame, feeder_next(&trainer->feeders[SPLIT_TRAIN])->streams,
                     results);
        feeder_release(&trainer->feeders[SPLIT_TRAIN]);
        return;
    }
    settings->fold[FOLD_TARGET] = trainer->folds[turn.micro_batch].target;
    settings->fold[FOLD_COUNT] = trainer->folds[turn.micro_batch].count;
    settings->fold[FOLD_STRIDE] = trainer->plan.trained_elements;
    for (int64_t i = 0; i < rank->job->batch.micro; i++)
        settings->loss_weights[i] = i < micro.samples ? loss_weight : 0;
    pipeline->finishing = turn.micro_batch == trainer->share.count - 1;
    pipeline_run(pipeline, micro.variant, turn.phase, frame, NULL, results);
}

static void run_micro_batches(Trainer *trainer, int64_t step, const Batch *batch) {
    Rank *rank = &trainer->rank;
    int own = own_micro_batches(trainer, batch);
    int64_t terms = trainer->ledger->counted = count_terms(trainer, batch);
    const Timetable *table = &trainer->timetables[own < trainer->share.count];
    trainer->pipeline.settings->random[0] = rank->job->train.seed;
    trainer->pipeline.settings->random[1] = step;
    pipeline_begin(&trainer->pipeline, own, true);
    for (int i = 0; i < table->turns.count; i++)
        take_turn(trainer, batch, table->turns.items[i], (float)(1 / (double)max64(terms, 1)));
    pipeline_end(&trainer->pipeline);
    rank_turn_to(rank, TIME_COMPUTE);
    for (int i = own; i < trainer->share.count; i++) store_fold_zeros(&trainer->store, trainer->folds[i]);
    for (int i = 0; i < own; i++) {
        int64_t index = trainer->share.first + i;
        MicroBatch micro = blueprint_micro_batch(rank->blueprint, batch, index);
        const Result *loss = compiled_result(&rank->blueprint->compiled[micro.variant], RESULT_LOSS, 0);
        if (loss->stage == rank->facts.stage)
            trainer->ledger->numbers[index] = result_total(loss, results_of(trainer, i), micro.samples);
        statistics_take(&trainer->statistics, rank, micro.variant, index, results_of(trainer, i));
    }
}

// Everything up to the update, which leaves the weights as they were.
static Error *find_gradient(Trainer *trainer, const Batch *batch, StepReport *report) {
    Rank *rank = &trainer->rank;
    Ledger *ledger = memset(trainer->ledger, 0, (size_t)trainer->ledger_bytes);
    run_micro_batches(trainer, report->step, batch);
    rank_turn_to(rank, TIME_COMMUNICATION);
    store_sum_gradients(&trainer->store);
    optimizer_measure(&trainer->optimizer);
    checkpoint_release_memory(&trainer->checkpointer);
    ledger->saving = checkpoint_is_busy(&trainer->checkpointer);
    ledger->troubled = rank->trouble != NULL;
    ledger->wishes = report->wishes;
    rank_turn_to(rank, TIME_IDLE);
    group_merge(rank->world, ledger, trainer->ledger_bytes);
    if (ledger->troubled) return error_wrap(rank_agree(rank), "step %" PRId64, report->step);
    if (!ledger->counted && !warnings_have(rank->blueprint->warnings, WARNING_NO_LABELS))
        warnings_add(rank->blueprint->warnings, WARNING_NO_LABELS,
                     "every label of step %" PRId64
                     " is loss.ignore_index, so its loss counts as 0, and weight decay and "
                     "momentum still move the weights; drop the samples that have no label, or raise batch.global",
                     report->step);
    report->loss = 0;
    for (int64_t m = 0; m < batch->micro_batches; m++) report->loss += ledger->numbers[m];
    report->loss /= (double)max64(ledger->counted, 1);
    report->gradient_norm = gradient_norm(rank->blueprint, squares_of(trainer));
    report->wishes = ledger->wishes;
    return NULL;
}

// Steps repeat exactly, so the cause is found by running this one again with every kernel watched.
static Error *explain_divergence(Trainer *trainer, const Batch *batch, StepReport *report) {
    feed_steps(trainer, report->step, report->step);
    trainer->pipeline.watcher = culprit_watch;
    trainer->pipeline.watcher_context = &trainer->culprit;
    TRY(find_gradient(trainer, batch, report));
    Error *first = culprit_name(&trainer->culprit, &trainer->rank);
    Error *error = error_failure(
        "step %" PRId64 ": the loss is %g and the gradient's norm is %g; the first to overflow or give NaN was "
        "%s. The weights are those of the step before; lower optimizer.lr, or set optimizer.clip_norm",
        report->step, report->loss, report->gradient_norm,
        first ? first->message : "the sum of the gradients' squares");
    error_free(first);
    return error;
}

Error *trainer_step(Trainer *trainer, uint64_t wishes, StepReport *report) {
    Rank *rank = &trainer->rank;
    int64_t step = rank->facts.step + 1;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_TRAIN, step);
    *report = (StepReport){step, batch.epoch + 1, batch.samples, .wishes = wishes,
                           .learning_rate = job_learning_rate(rank->job, step, rank->blueprint->steps)};
    if (trainer_is_fed(trainer)) {
        deliver(&trainer->deliveries[SPLIT_TRAIN], &batch);
        feed_steps(trainer, step, step);
    }
    TRY(find_gradient(trainer, &batch, report));
    if (!isfinite(report->loss) || !isfinite(report->gradient_norm)) return explain_divergence(trainer, &batch, report);
    if (!trainer->ledger->saving) checkpoint_finish(&trainer->checkpointer);
    rank_turn_to(rank, TIME_COMMUNICATION);
    anchors_before_update(&trainer->anchors, &trainer->store, step, &batch, trainer->results.data);
    optimizer_apply(&trainer->optimizer, &trainer->store, step, report->learning_rate, report->gradient_norm);
    rank_turn_to(rank, TIME_COMMUNICATION);
    store_spread_weights(&trainer->store);
    statistics_apply(&trainer->statistics, &trainer->store, &batch);
    anchors_after_update(&trainer->anchors, &trainer->store, step);
    rank_turn_to(rank, TIME_IDLE);
    rank->facts.step = step;
    return NULL;
}
