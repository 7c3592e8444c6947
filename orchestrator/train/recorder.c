#include "orchestrator/train/recorder.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/folder.h"
#include "comm/liveness.h"
#include "orchestrator/job/metric_names.h"
#include "orchestrator/output/anchor_file.h"
#include "orchestrator/output/best_weights.h"
#include "orchestrator/plan/image_streams.h"

// Whatever one rank decides by its own clock or signals reaches the others with the next step.
enum { FLAG_STOP = 1, FLAG_CHECKPOINT = 2, FLAG_LOG = 4, FLAG_FAIL = 8 };

static const double CHECKPOINT_SECONDS = 600, LOG_SECONDS = 10, LOOK_FOR_STOP_SECONDS = 0.02;

static const char *file_of(Recorder *recorder, const char *name) {
    return path_join(&recorder->arena, recorder->job->output.dir, name);
}

static void note_outcome(Recorder *recorder, Error *error) {
    recorder->unshared = error_first(recorder->unshared, error);
}

static Error *prepare_folder(Recorder *recorder) {
    TRY(run_folder_rewind(&recorder->folder, recorder->job, recorder->facts->step));
    TRY(image_streams_keep_classes(recorder->facts->blueprint));
    TRY(measured_write(&recorder->facts->blueprint->measured, recorder->folder.path));
    const char **anchor_files = anchor_file_names(&recorder->arena, recorder->job);
    for (int i = 0; i < recorder->job->anchors.count; i++)
        TRY(run_folder_claim(recorder->folder.path, anchor_files[i]));
    if (recorder->job->output.tensorboard)
        TRY(event_file_open(&recorder->events, recorder->folder.path, recorder->facts->step));
    TRY(metrics_open(&recorder->metrics, file_of(recorder, "metrics.jsonl"), job_best_field(recorder->job),
                     recorder->facts->step));
    return best_weights_rewind(&recorder->folder, recorder->metrics.best_step, recorder->metrics.best_was_discarded);
}

static void log_new_warnings(Recorder *recorder) {
    const Warnings *warnings = recorder->warnings;
    while (recorder->warnings_logged < warnings->list.count)
        rank_log_warning(&recorder->log, warnings->list.items[recorder->warnings_logged++].line);
}

static void log_start(Recorder *recorder) {
    log_new_warnings(recorder);
    if (recorder->facts->step) rank_log_line(&recorder->log, "resuming after step %" PRId64, recorder->facts->step);
}

static Error *make_up_evaluation(Recorder *recorder);

Error *recorder_begin(Recorder *recorder, Trainer *trainer, Group *world, Warnings *warnings, Intent intent) {
    *recorder = (Recorder){.world = world,
                           .leads = group_rank(world) == 0,
                           .trainer = trainer,
                           .facts = trainer_facts(trainer),
                           .warnings = warnings,
                           .eval_step = -1};
    recorder->job = recorder->facts->blueprint->job;
    TRY(group_agree(recorder->world,
                    recorder->leads ? run_folder_open(&recorder->folder, recorder->job, intent) : NULL));
    if (intent == INTENT_RESUME) TRY(trainer_restore(recorder->trainer));
    TRY(group_agree(recorder->world, recorder->leads ? prepare_folder(recorder) : NULL));
    rank_log_open(&recorder->log, recorder->job->output.dir, recorder->facts);
    if (recorder->job->output.profile)
        TRY(group_agree(recorder->world, profile_open(&recorder->profile, recorder->trainer, recorder->world)));
    TRY(trainer_begin(recorder->trainer));
    log_start(recorder);
    recorder->stop_file = file_of(recorder, "STOP");
    recorder->weights_file = file_of(recorder, "weights.safetensors");
    recorder->best_candidate = recorder->leads ? best_weights_candidate(&recorder->folder) : "";
    recorder->checkpoint_step = recorder->first_step = recorder->facts->step;
    recorder->stepped_at = recorder->checkpointed_at = recorder->logged_at = clock_seconds();
    recorder->has_begun = true;
    return make_up_evaluation(recorder);
}

uint64_t recorder_before_step(Recorder *recorder, bool stop_requested) {
    liveness_at_step(recorder->facts->step + 1);
    profile_before_step(&recorder->profile);
    uint64_t flags = (stop_requested ? FLAG_STOP : 0) | (recorder->unshared ? FLAG_FAIL : 0);
    double now = recorder->stepped_at;
    if (!recorder->leads) return flags;
    if (now - recorder->looked_at > LOOK_FOR_STOP_SECONDS) {
        recorder->looked_at = now;
        if (file_exists(recorder->stop_file)) flags |= FLAG_STOP; // a look that fails is soon repeated
    }
    if (!recorder->job->output.checkpoint_every && now - recorder->checkpointed_at > CHECKPOINT_SECONDS)
        flags |= FLAG_CHECKPOINT;
    return now - recorder->logged_at > LOG_SECONDS ? flags | FLAG_LOG : flags;
}

static Error *share_outcome(Recorder *recorder) {
    Error *own = recorder->unshared;
    recorder->unshared = NULL;
    Error *error = group_agree(recorder->world, own);
    recorder->has_gap |= error != NULL;
    return error;
}

static void log_progress(Recorder *recorder) {
    Text straggler = {0};
    rank_log_progress(&recorder->log, recorder->facts, recorder->world, &straggler);
    recorder->logged_at = clock_seconds();
    if (!straggler.length) return;
    // The user hears of the first straggler, and the log lists them all.
    Warnings *warnings = recorder->warnings;
    if (!warnings_have(warnings, WARNING_STRAGGLER))
        warnings_add(warnings, WARNING_STRAGGLER, "%s", straggler.chars);
    else if (recorder->leads)
        rank_log_line(&recorder->log, "warning: %s: %s", warning_kind_name(WARNING_STRAGGLER), straggler.chars);
    log_new_warnings(recorder);
    text_free(&straggler);
}

// The metrics up to a checkpoint are never computed again, so they reach the disk before it does.
Error *recorder_checkpoint(Recorder *recorder, CheckpointTiming timing) {
    if (recorder->has_gap)
        return error_failure(
            "%s lacks what could not be written, so it cannot be saved further; open it again to resume",
            recorder->job->output.dir);
    if (recorder->leads) note_outcome(recorder, metrics_sync(&recorder->metrics));
    TRY(share_outcome(recorder));
    rank_log_line(&recorder->log, "checkpoint of step %" PRId64, recorder->facts->step);
    recorder->checkpointed_at = clock_seconds();
    recorder->checkpoint_step = recorder->facts->step;
    TRY(trainer_checkpoint(recorder->trainer, timing));
    return group_agree(recorder->world,
                       recorder->leads ? best_weights_prune(&recorder->folder, recorder->metrics.best_step) : NULL);
}

bool recorder_evaluation_is_due(const Recorder *recorder) {
    const Blueprint *blueprint = recorder->facts->blueprint;
    return blueprint_evaluates_after(blueprint, recorder->facts->step) ||
           (blueprint->data[SPLIT_EVAL] && recorder->facts->step == blueprint->steps);
}

Error *recorder_evaluate(Recorder *recorder) {
    Scores scores;
    TRY(trainer_evaluate(recorder->trainer, &scores));
    recorder->scores = scores;
    recorder->eval_step = recorder->facts->step;
    return NULL;
}

static Error *save_best(Recorder *recorder) {
    Fingerprint unused;
    TRY(trainer_save_weights(recorder->trainer, EVALUATED_WEIGHTS, recorder->best_candidate, &unused));
    Error *error = recorder->leads
                       ? best_weights_replace(&recorder->folder, recorder->metrics.best_step, recorder->checkpoint_step)
                       : NULL;
    return group_agree(recorder->world, error);
}

// The line of metrics comes last: an evaluation that has none is repeated on resuming.
static Error *evaluate(Recorder *recorder) {
    const Scores *scores = &recorder->scores;
    TRY(recorder_evaluate(recorder));
    if (group_sum(recorder->world,
                  recorder->leads &&
                      metrics_is_best(&recorder->metrics, scores_field(scores, job_best_field(recorder->job)))))
        TRY(save_best(recorder));
    if (recorder->leads) note_outcome(recorder, metrics_add_scores(&recorder->metrics, recorder->facts->step, scores));
    note_outcome(recorder, event_file_add_scores(&recorder->events, recorder->facts->step, scores));
    trainer_note_progress(recorder->trainer, scores);
    return NULL;
}

static Error *make_up_evaluation(Recorder *recorder) {
    int64_t step = recorder->facts->step;
    bool is_missing = recorder->leads && recorder->metrics.eval_step != step;
    if (recorder_evaluation_is_due(recorder) && group_sum(recorder->world, is_missing)) return evaluate(recorder);
    return trainer_catch_up_progress(recorder->trainer);
}

Error *recorder_fail_with_checkpoint(Recorder *recorder, Error *error) {
    error_free(recorder_checkpoint(recorder, CHECKPOINT_NOW));
    return error;
}

static Error *come_to_rest(Recorder *recorder, bool stops) {
    log_progress(recorder);
    TRY(recorder_checkpoint(recorder, CHECKPOINT_NOW));
    return group_agree(recorder->world, recorder->leads && stops ? file_remove(recorder->stop_file) : NULL);
}

Error *recorder_stop(Recorder *recorder) {
    TRY(come_to_rest(recorder, true));
    Error *stopped =
        error_failure("stopped after step %" PRId64 " with a checkpoint; add --resume to go on", recorder->facts->step);
    stopped->status = STATUS_STOPPED;
    return stopped;
}

static void record_step(Recorder *recorder, double seconds) {
    // An earlier launch's results stay until this one has a step to show. Its checkpoint holds the same weights.
    bool outdates_results = recorder->first_step && recorder->report.step == recorder->first_step + 1;
    if (recorder->leads && outdates_results) note_outcome(recorder, run_folder_remove_results(&recorder->folder));
    if (recorder->leads && !recorder->unshared)
        note_outcome(recorder, metrics_add_step(&recorder->metrics, &recorder->report, seconds));
    note_outcome(recorder, profile_after_step(&recorder->profile, recorder->report.flags & FLAG_STOP));
    note_outcome(recorder, event_file_add_step(&recorder->events, &recorder->report, seconds));
    if (recorder->report.flags & FLAG_LOG) log_progress(recorder);
}

Error *recorder_log_step(Recorder *recorder, const StepReport *report) {
    double before = recorder->stepped_at;
    recorder->stepped_at = clock_seconds();
    recorder->report = *report;
    if (report->flags & FLAG_FAIL) return share_outcome(recorder);
    record_step(recorder, recorder->stepped_at - before);
    return NULL;
}

Error *recorder_log_evaluation(Recorder *recorder) {
    TRY(share_outcome(recorder)); // neither the best weights nor a checkpoint may get ahead of the metrics
    Error *error = evaluate(recorder);
    return error ? recorder_fail_with_checkpoint(recorder, error) : NULL;
}

bool recorder_stop_is_due(const Recorder *recorder) {
    return (recorder->report.flags & FLAG_STOP) && recorder->report.step < last_step_of(recorder->facts);
}

bool recorder_checkpoint_is_due(const Recorder *recorder) {
    int64_t every = recorder->job->output.checkpoint_every;
    return (recorder->report.flags & FLAG_CHECKPOINT) || (every && recorder->report.step % every == 0);
}

static Error *summarize(Recorder *recorder, Arena *arena) {
    double *peaks = ARENA_NEW(arena, double, recorder->facts->ranks);
    peaks[recorder->facts->rank] = peak_megabytes();
    group_merge(recorder->world, peaks, recorder->facts->ranks * (int64_t)sizeof *peaks);
    const char *path = path_join(arena, recorder->job->output.dir, "summary.json");
    return group_agree(recorder->world, recorder->leads ? write_summary(path, &recorder->metrics, recorder->facts,
                                                                        peaks, &recorder->fingerprint)
                                                        : NULL);
}

// The averages, if there are any, and the model.
static Error *save_evaluated(Recorder *recorder, Arena *arena) {
    const char *weights = recorder->weights_file;
    if (recorder->job->optimizer.ema > 0) {
        weights = path_join(arena, recorder->job->output.dir, "ema.safetensors");
        TRY(trainer_save_weights(recorder->trainer, EVALUATED_WEIGHTS, weights, &(Fingerprint){0}));
    }
    return trainer_save_model(recorder->trainer, weights, path_join(arena, recorder->job->output.dir, "model.onnx"));
}

Error *recorder_save(Recorder *recorder) {
    TRY(come_to_rest(recorder, recorder->facts->step == last_step_of(recorder->facts)));
    TRY(trainer_save_weights(recorder->trainer, TRAINED_WEIGHTS, recorder->weights_file, &recorder->fingerprint));
    group_broadcast(recorder->world, 0, &recorder->fingerprint, sizeof recorder->fingerprint);
    Arena arena = {0};
    Error *error = save_evaluated(recorder, &arena);
    if (!error) error = summarize(recorder, &arena);
    arena_free(&arena);
    return error;
}

void recorder_end(Recorder *recorder, const char *last_words) {
    if (recorder->has_begun) error_free(trainer_finish_checkpoint(recorder->trainer));
    if (recorder->has_begun) log_new_warnings(recorder);
    rank_log_line(&recorder->log, "%s", last_words);
    rank_log_close(&recorder->log);
    profile_close(&recorder->profile);
    event_file_close(&recorder->events);
    metrics_close(&recorder->metrics);
    run_folder_close(&recorder->folder);
    error_free(recorder->unshared);
    arena_free(&recorder->arena);
}
