// The training loop, from samples to updated weights. Every rank runs this same code. It reads from the bottom up:
//
//     loop_once
//         loop_take_step
//             find_gradient
//                 count_items            what the loss is a mean over
//                 run_micro_batches      forward and backward; "Accumulate" kernels add up the gradients
//                 sum_over_ranks         reduce-scatter
//                 step_totals_all_reduce the loss, the gradient's norm and any error reach every rank
//             apply_gradient             the optimizer, then all-gather
//         log, evaluate, checkpoint
//
// Nothing that comes before apply_gradient changes a weight, so a step that fails leaves them fit for a checkpoint.
#include "orchestrator/train/loop.h"

#include <inttypes.h>
#include <math.h>

#include "orchestrator/train/parts.h"

// The loss is a sum of terms, and each is a mean over some items, such as the labels that are not ignored. This counts
// them in the whole batch. If only the data can tell, then only the stage that computes the term knows it, or needs to.
static int64_t count_items(Trainer *trainer, const Batch *batch, int term_index) {
    Rank *rank = &trainer->rank;
    const LossTerm *term = &rank->blueprint->terms.items[term_index];
    int64_t count = 0;
    if (!term_is_counted_from_data(term)) {
        for (int64_t m = 0; m < batch->micro_batches; m++) {
            MicroBatch micro = blueprint_micro_batch(rank->blueprint, batch, m);
            count += term_count(term, &micro.variant->compiled, micro.samples, NULL);
        }
        return count;
    }
    if (compiled_result(blueprint_main(rank->blueprint), RESULT_LOSS, term_index)->stage != rank->facts.stage) return 0;
    if (share_count(&trainer->share, batch) > 0)
        count = loader_peek(&trainer->loaders[SPLIT_TRAIN])->counts_in_step[term_index];
    rank_switch_activity(rank, TIME_IDLE);
    return group_sum(rank->replicas, count);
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
        if (turn.phase == PHASE_FORWARD) {
            turn.samples = loader_upload(loader);
            statistics_mark_absent(&trainer->statistics, &turn);
            pipeline_run(pipeline, &turn);
            loader_release(loader);
        } else {
            pipeline_run(pipeline, &turn);
        }
    }
    pipeline_flush(pipeline);

    rank_switch_activity(&trainer->rank, TIME_COMPUTE);
    for (int missing = micro_batches; missing < share->micro_batches.count; missing++)
        gradient_stack_add_zeros(&trainer->gradients, share->accumulations[missing]);
    share_download_results(share, micro_batches);
}

// Leaves each rank with the whole batch's gradient, for the elements that it is to update.
static void sum_over_ranks(Trainer *trainer) {
    rank_switch_activity(&trainer->rank, TIME_COMMUNICATION);
    gradient_stack_reduce_scatter(&trainer->gradients);
    tied_weights_add_lookups(&trainer->tied);
    if (!trainer->rank.job->parallel.shard_optimizer) gradient_stack_all_gather(&trainer->gradients);
}

static void warn_of_empty_terms(Trainer *trainer, int64_t step) {
    Warnings *warnings = trainer->rank.warnings;
    for (int term = 0; term < trainer->blueprint.terms.count; term++) {
        if (trainer->totals.counts[term] || warnings_have(warnings, WARNING_NO_LABELS)) continue;
        warnings_add(warnings, WARNING_NO_LABELS,
                     "every label of step %" PRId64
                     " is loss.ignore_index, so its loss counts as 0, and weight decay and "
                     "momentum still move the weights; drop the samples that have no label, or raise batch.global",
                     step);
    }
}

// Fills in the report's loss and norm, and adds the other ranks' flags to it.
static Error *find_gradient(Trainer *trainer, const Batch *batch, StepReport *report) {
    Rank *rank = &trainer->rank;
    StepTotals *totals = &trainer->totals;
    step_totals_clear(totals);

    for (int term = 0; term < rank->blueprint->terms.count; term++)
        totals->counts[term] = count_items(trainer, batch, term);
    share_upload_settings(&trainer->share, batch, report->step, totals->counts);
    run_micro_batches(trainer, batch);
    step_totals_add_losses(totals, &trainer->share, batch);
    sum_over_ranks(trainer);
    optimizer_sum_squares(&trainer->optimizer, totals->squares);

    checkpoint_wait_until_copied(&trainer->checkpointer); // an earlier step's, which the update must not change
    totals->signals->is_saving = checkpoint_is_busy(&trainer->checkpointer);
    totals->signals->flags = report->flags;
    step_totals_all_reduce(totals);
    if (totals->signals->has_error) return error_wrap(rank_agree(rank), "step %" PRId64, report->step);

    warn_of_empty_terms(trainer, report->step);
    report->loss = step_totals_loss(totals, batch);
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

static void apply_gradient(Trainer *trainer, const Batch *batch, const StepReport *report) {
    Rank *rank = &trainer->rank;
    rank_switch_activity(rank, TIME_COMMUNICATION);
    anchors_before_update(&trainer->anchors, report->step, batch, &trainer->share);

    optimizer_apply(&trainer->optimizer, report->step, report->learning_rate, report->gradient_norm);

    rank_switch_activity(rank, TIME_COMMUNICATION);
    tied_weights_send_updates(&trainer->tied);
    weight_store_all_gather(&trainer->weights);
    statistics_apply(&trainer->statistics, &trainer->share, batch);
    anchors_after_update(&trainer->anchors, report->step);
    rank_switch_activity(rank, TIME_IDLE);
}

Error *loop_take_step(Trainer *trainer, uint64_t flags, StepReport *report) {
    Rank *rank = &trainer->rank;
    int64_t step = rank->facts.step + 1;
    Batch batch = blueprint_batch(rank->blueprint, SPLIT_TRAIN, step);
    *report = (StepReport){.step = step,
                           .epoch = batch.epoch + 1,
                           .samples = batch.samples,
                           .learning_rate = job_learning_rate(rank->job, step, rank->blueprint->steps),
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
