// The training loop, from samples to updated weights. Every rank runs this same code. It reads from the bottom up:
//
//     loop_once
//         loop_take_step
//             find_gradient
//                 step_totals_count_items   what the loss is a mean over
//                 run_micro_batches         forward and backward; "Accumulate" kernels add up the gradients
//                 sum_over_ranks            reduce-scatter
//                 step_totals_all_reduce    the loss, the gradient's norm and any error reach every rank
//             apply_gradient                the optimizer; then all-gather starts, and goes on into the next step
//         log, evaluate, checkpoint
//
// Nothing that comes before apply_gradient changes a weight, so a step that fails leaves them fit for a checkpoint.
#include "orchestrator/train/loop.h"

#include <inttypes.h>
#include <math.h>

#include "orchestrator/train/parts.h"

// A short step has zeros in their places.
static void add_missing_micro_batches(Trainer *trainer, const Batch *batch) {
    const Summing *summing = &trainer->rank.summing;
    for (int64_t missing = max64(batch->micro_batches, summing->first); missing < summing->end; missing++)
        gradient_stack_add_zeros(&trainer->gradients, accumulation_of(summing, missing));
}

// This stage's part in this replica's micro-batches. With one stage the timetable is just: forward 0, backward 0,
// forward 1, backward 1, and so on.
static void run_micro_batches(Trainer *trainer, const Batch *batch) {
    Share *share = &trainer->share;
    Pipeline *pipeline = &trainer->pipeline;
    Loader *loader = &trainer->loaders[SPLIT_TRAIN];
    const Timetable *timetable = share_timetable(share, batch);
    int micro_batches = share_count(share, batch);

    pipeline_expect(pipeline, TOWARD_LOSS, micro_batches);
    pipeline_expect(pipeline, TOWARD_INPUT, micro_batches);
    for (int i = 0; i < timetable->turns.count; i++) {
        Turn turn = share_turn(share, batch, timetable->turns.items[i]);
        if (turn.phase == PHASE_FORWARD && !turn.is_idle) {
            turn.samples = loader_upload(loader);
            statistics_mark_absent(&trainer->statistics, &turn);
            pipeline_run(pipeline, &turn);
            loader_release(loader);
        } else {
            pipeline_run(pipeline, &turn);
        }
    }
    weight_store_finish_gathering(&trainer->weights); // on a replica that had no turn
    pipeline_flush(pipeline);

    rank_switch_activity(&trainer->rank, TIME_COMPUTE);
    add_missing_micro_batches(trainer, batch);
    share_download_results(share, micro_batches);
}

// Leaves each rank with the whole batch's gradient, for the elements that it is to update.
static void sum_over_ranks(Trainer *trainer, const Batch *batch) {
    rank_switch_activity(&trainer->rank, TIME_COMMUNICATION);
    gradient_stack_reduce_scatter(&trainer->gradients);
    sparse_tables_gather(&trainer->optimizer.tables, &trainer->share, batch);
    tied_weights_add_lookups(&trainer->tied);
    if (!trainer->rank.job->parallel.shard_optimizer) gradient_stack_all_gather(&trainer->gradients);
}

// Among several terms, one may well have labels for only a few samples.
static void warn_of_empty_step(Trainer *trainer, int64_t step) {
    Warnings *warnings = trainer->rank.warnings;
    for (int term = 0; term < trainer->blueprint.terms.count; term++)
        if (trainer->totals.counts[term] > 0 && trainer->blueprint.terms.items[term].spec->weight != 0) return;
    if (warnings_have(warnings, WARNING_NO_LABELS)) return;
    warnings_add(warnings, WARNING_NO_LABELS,
                 "every label of step %" PRId64
                 " is loss.ignore_index or has no weight, so its loss counts as 0, and weight decay and "
                 "momentum still move the weights; drop the samples that have no label, or raise batch.global",
                 step);
}

// Fills in the report's loss and norm, and adds the other ranks' flags to it.
static Error *find_gradient(Trainer *trainer, const Batch *batch, StepReport *report) {
    Rank *rank = &trainer->rank;
    StepTotals *totals = &trainer->totals;
    step_totals_clear(totals);

    step_totals_count_items(totals, &trainer->share, &trainer->loaders[SPLIT_TRAIN], batch);
    share_upload_settings(&trainer->share, batch, report->step, totals->counts);
    run_micro_batches(trainer, batch);
    step_totals_add_losses(totals, &trainer->share, batch);
    sum_over_ranks(trainer, batch);
    optimizer_sum_squares(&trainer->optimizer, totals->squares);

    checkpoint_wait_until_copied(&trainer->checkpointer); // an earlier step's, which the update must not change
    totals->signals->is_saving = checkpoint_is_busy(&trainer->checkpointer);
    totals->signals->flags = report->flags;
    step_totals_all_reduce(totals);
    if (totals->signals->has_error) return error_wrap(rank_agree(rank), "step %" PRId64, report->step);

    warn_of_empty_step(trainer, report->step);
    step_totals_report_losses(totals, batch, report);
    if (batch->order) extra_fields_add(&report->more, "padding", blueprint_padding(rank->blueprint, batch));
    report->gradient_norm = gradient_norm(rank->blueprint, totals->squares);
    report->flags = totals->signals->flags;
    return NULL;
}

// Steps repeat exactly, so the cause of a NaN is found by running the step again and watching every kernel.
static Error *explain_divergence(Trainer *trainer, const Batch *batch, StepReport *report) {
    NanSearch search = {.rank = &trainer->rank};
    loader_start(&trainer->loaders[SPLIT_TRAIN], report->step, report->step);
    trainer->pipeline.search = &search;
    Error *error = find_gradient(trainer, batch, report);
    trainer->pipeline.search = NULL;
    return error ? error : nan_search_report(&search, report);
}

static SchedulePoint next_point(const Rank *rank) {
    return (SchedulePoint){
        .step = rank->facts.step + 1, .steps = rank->blueprint->steps, .reductions = rank->facts.progress.reductions};
}

static void apply_gradient(Trainer *trainer, const Batch *batch, const StepReport *report) {
    Rank *rank = &trainer->rank;
    rank_switch_activity(rank, TIME_COMMUNICATION);
    anchors_before_update(&trainer->anchors, report->step, batch, &trainer->share);

    optimizer_apply(&trainer->optimizer, next_point(rank), report->gradient_norm);

    rank_switch_activity(rank, TIME_COMMUNICATION);
    tied_weights_send_updates(&trainer->tied);
    optimizer_average(&trainer->optimizer);
    weight_store_start_gathering(&trainer->weights);
    statistics_apply(&trainer->statistics, &trainer->share, batch);
    anchors_after_update(&trainer->anchors, report->step);
    rank_switch_activity(rank, TIME_IDLE);
}

Error *loop_take_step(Trainer *trainer, uint64_t flags, StepReport *report) {
    Rank *rank = &trainer->rank;
    int64_t step = rank->facts.step + 1;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_TRAIN, step);
    blueprint_sort_batch(rank->blueprint, &batch, &trainer->order);
    *report = (StepReport){.step = step,
                           .epoch = batch.epoch + 1,
                           .samples = batch.samples,
                           .learning_rate = schedule_rate(rank->job, &rank->job->optimizer.base, next_point(rank)),
                           .flags = flags};

    // Samples from files are already being read ahead. Those that the calling program feeds can be read only now.
    if (trainer_is_fed(trainer)) {
        feed_transfers_run(&trainer->feed_transfers[SPLIT_TRAIN], &batch);
        loader_start(&trainer->loaders[SPLIT_TRAIN], step, step);
    }
    TRY(find_gradient(trainer, &batch, report));
    if (!isfinite(report->loss) || !isfinite(report->gradient_norm)) return explain_divergence(trainer, &batch, report);
    if (!trainer->totals.signals->is_saving) checkpoint_finish(&trainer->checkpointer); // which now costs no waiting
    apply_gradient(trainer, &batch, report);
    rank->facts.step = step;
    return NULL;
}

Error *loop_once(Trainer *trainer, Recorder *recorder, bool stop_requested) {
    StepReport report;
    uint64_t flags = recorder_before_step(recorder, stop_requested);
    Error *error = loop_take_step(trainer, flags, &report);
    if (error) return recorder_fail_with_checkpoint(recorder, error);

    TRY(recorder_log_step(recorder, &report));
    if (recorder_evaluation_is_due(recorder)) TRY(recorder_log_evaluation(recorder));
    if (recorder_stop_is_due(recorder)) return recorder_stop(recorder);
    if (recorder_checkpoint_is_due(recorder)) TRY(recorder_checkpoint(recorder, CHECKPOINT_IN_BACKGROUND));
    return NULL;
}
