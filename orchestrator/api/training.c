#include "orchestrator/api/training.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/folder.h"
#include "comm/liveness.h"
#include "orchestrator/output/anchor_file.h"
#include "orchestrator/output/best_weights.h"

// Whatever one rank decides by its own clock or signals reaches the others with the next step.
enum { WISH_STOP = 1, WISH_CHECKPOINT = 2, WISH_LOG = 4, WISH_FAIL = 8 };

static const double CHECKPOINT_SECONDS = 600, LOG_SECONDS = 10, LOOK_FOR_STOP_SECONDS = 0.02;

static const char *file_of(Training *training, const char *name) {
    return path_join(&training->arena, training->job->output.dir, name);
}

static void note_outcome(Training *training, Error *error) {
    training->unshared = error_first(training->unshared, error);
}

static Error *prepare_folder(Training *training) {
    TRY(run_folder_rewind(&training->folder, training->job, training->facts->step));
    const char **anchor_files = anchor_file_names(&training->arena, training->job);
    for (int i = 0; i < training->job->anchors.count; i++)
        TRY(run_folder_claim(training->folder.path, anchor_files[i]));
    if (training->job->output.tensorboard)
        TRY(event_file_open(&training->events, training->folder.path, training->facts->step));
    TRY(metrics_open(&training->metrics, file_of(training, "metrics.jsonl"), training->facts->step));
    return best_weights_rewind(&training->folder, training->metrics.best_step, training->metrics.best_was_discarded);
}

static void log_new_warnings(Training *training) {
    const Warnings *warnings = training->facts->blueprint->warnings;
    while (training->warnings_logged < warnings->list.count)
        rank_log_warning(&training->log, warnings->list.items[training->warnings_logged++].line);
}

static void log_start(Training *training) {
    log_new_warnings(training);
    if (training->facts->step) rank_log_line(&training->log, "resuming after step %" PRId64, training->facts->step);
}

static Error *make_up_evaluation(Training *training);

Error *training_begin(Training *training, Trainer *trainer, Group *world, Intent intent) {
    *training = (Training){world, !group_rank(world), trainer, trainer_facts(trainer), .eval_step = -1};
    training->job = training->facts->blueprint->job;
    TRY(group_agree(training->world,
                    training->leads ? run_folder_open(&training->folder, training->job, intent) : NULL));
    if (intent == INTENT_RESUME) TRY(trainer_restore(training->trainer));
    TRY(group_agree(training->world, training->leads ? prepare_folder(training) : NULL));
    rank_log_open(&training->log, training->job->output.dir, training->facts);
    if (training->job->output.profile)
        TRY(group_agree(training->world, profile_open(&training->profile, training->trainer, training->world)));
    TRY(trainer_begin(training->trainer));
    log_start(training);
    training->stop_file = file_of(training, "STOP");
    training->weights_file = file_of(training, "weights.safetensors");
    training->best_candidate = training->leads ? best_weights_candidate(&training->folder) : "";
    training->checkpoint_step = training->first_step = training->facts->step;
    training->stepped_at = training->checkpointed_at = training->logged_at = clock_seconds();
    training->has_begun = true;
    return make_up_evaluation(training);
}

static uint64_t own_wishes(Training *training, bool wishes_to_stop) {
    uint64_t wishes = (wishes_to_stop ? WISH_STOP : 0) | (training->unshared ? WISH_FAIL : 0);
    double now = training->stepped_at;
    if (!training->leads) return wishes;
    if (now - training->looked_at > LOOK_FOR_STOP_SECONDS) {
        training->looked_at = now;
        if (file_exists(training->stop_file)) wishes |= WISH_STOP; // a look that fails is soon repeated
    }
    if (!training->job->output.checkpoint_every && now - training->checkpointed_at > CHECKPOINT_SECONDS)
        wishes |= WISH_CHECKPOINT;
    return now - training->logged_at > LOG_SECONDS ? wishes | WISH_LOG : wishes;
}

static Error *share_outcome(Training *training) {
    Error *own = training->unshared;
    training->unshared = NULL;
    Error *error = group_agree(training->world, own);
    training->has_gap |= error != NULL;
    return error;
}

static void log_progress(Training *training) {
    Text straggler = {0};
    rank_log_progress(&training->log, training->facts, training->world, &straggler);
    training->logged_at = clock_seconds();
    if (!straggler.length) return;
    // The user hears of the first straggler, and the log lists them all.
    Warnings *warnings = training->facts->blueprint->warnings;
    if (!warnings_have(warnings, WARNING_STRAGGLER))
        warnings_add(warnings, WARNING_STRAGGLER, "%s", straggler.chars);
    else if (training->leads)
        rank_log_line(&training->log, "warning: %s: %s", warning_kind_name(WARNING_STRAGGLER), straggler.chars);
    log_new_warnings(training);
    text_free(&straggler);
}

// The metrics up to a checkpoint are never computed again, so they reach the disk before it does.
static Error *save_checkpoint(Training *training, bool wait) {
    if (training->has_gap)
        return error_failure(
            "%s lacks what could not be written, so it cannot be saved further; open it again to resume",
            training->job->output.dir);
    if (training->leads) note_outcome(training, metrics_sync(&training->metrics));
    TRY(share_outcome(training));
    rank_log_line(&training->log, "checkpoint of step %" PRId64, training->facts->step);
    training->checkpointed_at = clock_seconds();
    training->checkpoint_step = training->facts->step;
    TRY(trainer_checkpoint(training->trainer, wait));
    return group_agree(training->world,
                       training->leads ? best_weights_prune(&training->folder, training->metrics.best_step) : NULL);
}

static bool evaluation_is_due(const Training *training) {
    const Blueprint *blueprint = training->facts->blueprint;
    int64_t every = training->job->train.eval_every ? training->job->train.eval_every : blueprint->steps_per_epoch;
    return blueprint->data[SPLIT_EVAL] &&
           (training->facts->step % every == 0 || training->facts->step == blueprint->steps);
}

Error *training_evaluate(Training *training) {
    Scores scores;
    TRY(trainer_evaluate(training->trainer, &scores));
    training->scores = scores;
    training->eval_step = training->facts->step;
    return NULL;
}

static Error *save_best(Training *training) {
    Fingerprint unused;
    TRY(trainer_save_weights(training->trainer, training->best_candidate, &unused));
    Error *error = training->leads
                       ? best_weights_replace(&training->folder, training->metrics.best_step, training->checkpoint_step)
                       : NULL;
    return group_agree(training->world, error);
}

// The line of metrics comes last: an evaluation that has none is repeated on resuming.
static Error *evaluate(Training *training) {
    const Scores *scores = &training->scores;
    TRY(training_evaluate(training));
    if (group_sum(training->world, training->leads && metrics_is_best(&training->metrics, scores->loss)))
        TRY(save_best(training));
    if (training->leads) note_outcome(training, metrics_add_scores(&training->metrics, training->facts->step, scores));
    note_outcome(training, event_file_add_scores(&training->events, training->facts->step, scores));
    return NULL;
}

static Error *make_up_evaluation(Training *training) {
    int64_t step = training->facts->step;
    bool is_missing = training->leads && training->metrics.eval_step != step;
    return step && evaluation_is_due(training) && group_sum(training->world, is_missing) ? evaluate(training) : NULL;
}

// The weights are those of the last whole step, which is finished work.
static Error *fail_with_checkpoint(Training *training, Error *error) {
    error_free(save_checkpoint(training, true));
    return error;
}

Error *training_checkpoint(Training *training) { return save_checkpoint(training, true); }

static Error *come_to_rest(Training *training, bool stops) {
    log_progress(training);
    TRY(save_checkpoint(training, true));
    return group_agree(training->world, training->leads && stops ? file_remove(training->stop_file) : NULL);
}

static Error *stop(Training *training) {
    TRY(come_to_rest(training, true));
    Error *stopped =
        error_failure("stopped after step %" PRId64 " with a checkpoint; add --resume to go on", training->facts->step);
    stopped->status = STATUS_STOPPED;
    return stopped;
}

static void record_step(Training *training, double seconds) {
    // An earlier launch's results stay until this one has a step to show. Its checkpoint holds the same weights.
    bool outdates_results = training->first_step && training->report.step == training->first_step + 1;
    if (training->leads && outdates_results) note_outcome(training, run_folder_remove_results(&training->folder));
    if (training->leads && !training->unshared)
        note_outcome(training, metrics_add_step(&training->metrics, &training->report, seconds));
    note_outcome(training, profile_after_step(&training->profile, training->report.wishes & WISH_STOP));
    note_outcome(training, event_file_add_step(&training->events, &training->report, seconds));
    if (training->report.wishes & WISH_LOG) log_progress(training);
}

Error *training_step(Training *training, bool wishes_to_stop) {
    StepReport report;
    liveness_at_step(training->facts->step + 1);
    profile_before_step(&training->profile);
    Error *error = trainer_step(training->trainer, own_wishes(training, wishes_to_stop), &report);
    if (error) return fail_with_checkpoint(training, error);
    double before = training->stepped_at;
    training->stepped_at = clock_seconds();
    training->report = report;
    if (report.wishes & WISH_FAIL) return share_outcome(training);
    record_step(training, training->stepped_at - before);
    if (evaluation_is_due(training)) {
        TRY(share_outcome(training)); // neither the best weights nor a checkpoint may get ahead of the metrics
        error = evaluate(training);
    }
    if (error) return fail_with_checkpoint(training, error);
    if (report.wishes & WISH_STOP && report.step < training->facts->blueprint->steps) return stop(training);
    int64_t every = training->job->output.checkpoint_every;
    return report.wishes & WISH_CHECKPOINT || (every && report.step % every == 0) ? save_checkpoint(training, false)
                                                                                  : NULL;
}

static Error *summarize(Training *training, Arena *arena) {
    double *peaks = ARENA_NEW(arena, double, training->facts->ranks);
    peaks[training->facts->rank] = peak_megabytes();
    group_merge(training->world, peaks, training->facts->ranks * (int64_t)sizeof *peaks);
    const char *path = path_join(arena, training->job->output.dir, "summary.json");
    return group_agree(training->world, training->leads ? write_summary(path, &training->metrics, training->facts,
                                                                        peaks, &training->fingerprint)
                                                        : NULL);
}

Error *training_save(Training *training) {
    TRY(come_to_rest(training, training->facts->step == training->facts->blueprint->steps));
    TRY(trainer_save_weights(training->trainer, training->weights_file, &training->fingerprint));
    group_broadcast(training->world, 0, &training->fingerprint, sizeof training->fingerprint);
    Arena arena = {0};
    Error *error = trainer_save_model(training->trainer, training->weights_file,
                                      path_join(&arena, training->job->output.dir, "model.onnx"));
    if (!error) error = summarize(training, &arena);
    arena_free(&arena);
    return error;
}

void training_end(Training *training, const char *last_words) {
    if (training->has_begun) error_free(trainer_finish_checkpoint(training->trainer));
    if (training->has_begun) log_new_warnings(training);
    rank_log_line(&training->log, "%s", last_words);
    rank_log_close(&training->log);
    profile_close(&training->profile);
    event_file_close(&training->events);
    metrics_close(&training->metrics);
    run_folder_close(&training->folder);
    error_free(training->unshared);
    arena_free(&training->arena);
}
