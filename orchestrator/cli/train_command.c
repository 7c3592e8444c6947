// `tutti train`: drives a trainer, and fills the run folder.
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/liveness.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/output/event_file.h"
#include "orchestrator/output/metrics.h"
#include "orchestrator/output/profile.h"
#include "orchestrator/output/rank_log.h"
#include "orchestrator/output/run_folder.h"

// Whatever one rank decides by its own clock or signals reaches the others with the next step.
enum { WISH_STOP = 1, WISH_CHECKPOINT = 2, WISH_LOG = 4, WISH_FAIL = 8 };

static const double CHECKPOINT_SECONDS = 600, LOG_SECONDS = 10, LOOK_FOR_STOP_SECONDS = 0.02;

static volatile sig_atomic_t stop_signalled;

static void note_signal(int number) {
    (void)number;
    stop_signalled = 1;
}

void catch_stop_signals(void) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= (int)SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
}

typedef struct Run {
    Group *world;
    bool leads; // rank 0, which alone has the folder and the metrics
    Job *job;
    Trainer *trainer;
    const RankFacts *facts;
    RunFolder folder;
    Metrics metrics;
    EventFile events;
    Profile profile;
    RankLog log;
    Console console;
    const char *stop_file;
    double started, stepped_at, checkpointed_at, logged_at, looked_at;
    Error *unshared; // of rank 0's own writing; the others hear of it with the next step
    bool named_straggler;
} Run;

static const char *file_of(Run *run, const char *name) {
    return path_join(&run->folder.arena, run->job->output.dir, name);
}

static void note_outcome(Run *run, Error *error) { run->unshared = error_first(run->unshared, error); }

static void show_warnings(Run *run) {
    for (const char *warning; (warning = console_next_warning(&run->console, run->facts->blueprint));)
        rank_log_line(&run->log, "warning: %s", warning);
}

static Error *prepare_folder(Run *run) {
    TRY(run_folder_rewind(&run->folder, run->job, run->facts->step));
    for (int i = 0; i < run->job->anchors.count; i++)
        TRY(run_folder_claim(run->folder.path,
                             path_for_tensor(&run->folder.arena, "anchors", run->job->anchors.items[i].name)));
    if (run->job->output.tensorboard) TRY(event_file_open(&run->events, run->folder.path, run->facts->step));
    return metrics_open(&run->metrics, file_of(run, "metrics.jsonl"), run->facts->step);
}

static void announce(Run *run) {
    const Blueprint *blueprint = run->facts->blueprint;
    int64_t trained = 0;
    for (int i = 0; i < blueprint->weight_count; i++)
        trained += weight_is_trained(&blueprint->weights[i]) ? blueprint->weights[i].count : 0;
    show_warnings(run);
    console_say(&run->console,
                "training %s parameters on %" PRId64 " samples: %" PRId64 " steps of %" PRId64
                " (micro-batches of %" PRId64 ")",
                brief_count((double)trained).chars, blueprint->samples[SPLIT_TRAIN], blueprint->steps,
                run->job->batch.global, run->job->batch.micro);
    console_say(&run->console, "layout: replicas %d x stages %d x threads %d; %s", blueprint->replicas,
                blueprint->stages, run->facts->threads, run->facts->device);
    if (!run->facts->step) return;
    console_say(&run->console, "resuming after step %" PRId64, run->facts->step);
    rank_log_line(&run->log, "resuming after step %" PRId64, run->facts->step);
}

static Error *agree_on_intent(Group *world, Intent intent) {
    Intent first = intent;
    group_broadcast(world, 0, &first, sizeof first);
    if (intent == first) return group_agree(world, NULL);
    return group_agree(world, error_input("rank %d and rank 0 differ in --resume or --overwrite; give every rank the "
                                          "same flags",
                                          group_rank(world)));
}

static Error *begin(Run *run, Intent intent) {
    TRY(agree_on_intent(run->world, intent));
    TRY(group_agree(run->world, run->leads ? run_folder_open(&run->folder, run->job, intent) : NULL));
    if (intent == INTENT_RESUME) TRY(trainer_restore(run->trainer));
    TRY(group_agree(run->world, run->leads ? prepare_folder(run) : NULL));
    rank_log_open(&run->log, run->job->output.dir, run->facts);
    if (run->job->output.profile) TRY(group_agree(run->world, profile_open(&run->profile, run->trainer, run->world)));
    TRY(trainer_begin(run->trainer));
    announce(run);
    run->stop_file = file_of(run, "STOP");
    run->started = run->stepped_at = run->checkpointed_at = run->logged_at = clock_seconds();
    console_begin_progress(&run->console, run->facts->step);
    return NULL;
}

static uint64_t own_wishes(Run *run) {
    uint64_t wishes = (stop_signalled ? WISH_STOP : 0) | (run->unshared ? WISH_FAIL : 0);
    double now = run->stepped_at;
    if (!run->leads) return wishes;
    if (now - run->looked_at > LOOK_FOR_STOP_SECONDS) {
        run->looked_at = now;
        if (file_exists(run->stop_file)) wishes |= WISH_STOP;
    }
    if (!run->job->output.checkpoint_every && now - run->checkpointed_at > CHECKPOINT_SECONDS)
        wishes |= WISH_CHECKPOINT;
    return now - run->logged_at > LOG_SECONDS ? wishes | WISH_LOG : wishes;
}

static Error *share_outcome(Run *run) {
    Error *own = run->unshared;
    run->unshared = NULL;
    return group_agree(run->world, own);
}

static void log_progress(Run *run) {
    Text straggler = {0};
    rank_log_progress(&run->log, run->facts, run->world, &straggler);
    run->logged_at = clock_seconds();
    if (!straggler.length) return;
    if (run->leads) rank_log_line(&run->log, "%s", straggler.chars);
    if (!run->named_straggler) console_warn(&run->console, straggler.chars);
    run->named_straggler = true;
    text_free(&straggler);
}

// The metrics up to a checkpoint are never computed again, so they reach the disk before it does.
static Error *save_checkpoint(Run *run, bool wait) {
    if (run->leads) note_outcome(run, metrics_sync(&run->metrics));
    TRY(share_outcome(run));
    rank_log_line(&run->log, "checkpoint of step %" PRId64, run->facts->step);
    run->checkpointed_at = clock_seconds();
    return trainer_checkpoint(run->trainer, wait);
}

// The weights are those of the last whole step, which is finished work.
static Error *fail_with_checkpoint(Run *run, Error *error) {
    error_free(save_checkpoint(run, true));
    return error;
}

static bool evaluation_is_due(const Run *run) {
    const Blueprint *blueprint = run->facts->blueprint;
    int64_t every = run->job->train.eval_every ? run->job->train.eval_every : blueprint->steps_per_epoch;
    return blueprint->data[SPLIT_EVAL] && (run->facts->step % every == 0 || run->facts->step == blueprint->steps);
}

static Error *evaluate(Run *run) {
    Scores scores;
    Fingerprint unused;
    char prefix[48];
    Error *error = trainer_evaluate(run->trainer, &scores);
    if (error) return fail_with_checkpoint(run, error);
    snprintf(prefix, sizeof prefix, "eval at step %" PRId64, run->facts->step);
    console_scores(&run->console, prefix, &scores);
    if (run->leads) note_outcome(run, metrics_add_scores(&run->metrics, run->facts->step, &scores));
    note_outcome(run, event_file_add_scores(&run->events, run->facts->step, &scores));
    if (!group_sum(run->world, run->leads && scores.loss < run->metrics.best_eval_loss)) return NULL;
    run->metrics.best_eval_loss = scores.loss;
    return trainer_save_weights(run->trainer, file_of(run, "best.safetensors"), &unused);
}

static Error *take_step(Run *run, bool *stop) {
    StepReport report;
    liveness_at_step(run->facts->step + 1);
    profile_before_step(&run->profile);
    Error *error = trainer_step(run->trainer, own_wishes(run), &report);
    if (error) return fail_with_checkpoint(run, error);
    double before = run->stepped_at;
    run->stepped_at = clock_seconds();
    if (report.wishes & WISH_FAIL) return share_outcome(run);
    if (run->leads) run->unshared = metrics_add_step(&run->metrics, &report, run->stepped_at - before);
    note_outcome(run, profile_after_step(&run->profile, report.wishes & WISH_STOP));
    note_outcome(run, event_file_add_step(&run->events, &report, run->stepped_at - before));
    console_progress(&run->console, &report, run->facts->blueprint->steps);
    if (report.wishes & WISH_LOG) log_progress(run);
    error = evaluation_is_due(run) ? evaluate(run) : NULL;
    if (error) return fail_with_checkpoint(run, error);
    int64_t every = run->job->output.checkpoint_every;
    *stop = report.wishes & WISH_STOP;
    return report.wishes & WISH_CHECKPOINT || (every && report.step % every == 0) ? save_checkpoint(run, false) : NULL;
}

static Error *write_results(Run *run) {
    Fingerprint fingerprint;
    const char *weights = file_of(run, "weights.safetensors");
    TRY(trainer_save_weights(run->trainer, weights, &fingerprint));
    TRY(trainer_save_model(run->trainer, weights, file_of(run, "model.onnx")));
    double *peaks = ARENA_NEW(&run->folder.arena, double, run->facts->ranks);
    peaks[run->facts->rank] = peak_megabytes();
    group_merge(run->world, peaks, run->facts->ranks * (int64_t)sizeof *peaks);
    TRY(group_agree(run->world, run->leads ? write_summary(file_of(run, "summary.json"), &run->metrics, run->facts,
                                                           peaks, &fingerprint)
                                           : NULL));
    console_say(&run->console, "done in %s: %s, fingerprint %s", brief_time(clock_seconds() - run->started).chars,
                weights, fingerprint.chars);
    return NULL;
}

static Error *train(Run *run, Intent intent) {
    TRY(begin(run, intent));
    bool stop = false;
    while (run->facts->step < run->facts->blueprint->steps && !stop) TRY(take_step(run, &stop));
    log_progress(run);
    TRY(save_checkpoint(run, true));
    if (run->leads) unlink(run->stop_file);
    if (run->facts->step == run->facts->blueprint->steps) return write_results(run);
    Error *stopped =
        error_failure("stopped after step %" PRId64 " with a checkpoint; add --resume to go on", run->facts->step);
    stopped->status = STATUS_STOPPED;
    return stopped;
}

Error *train_command(const Arguments *arguments, Group *world) {
    Run run = {world, !group_rank(world), .console = console_open(world)};
    Error *error = read_job(arguments, PURPOSE_TRAIN, world, &run.job);
    if (!error) liveness_start(world, run.job->parallel.timeout, print_error);
    if (!error) error = trainer_open(run.job, PURPOSE_TRAIN, world, &run.trainer);
    if (!error) {
        run.facts = trainer_facts(run.trainer);
        error = train(&run, arguments->resume ? INTENT_RESUME : arguments->overwrite ? INTENT_OVERWRITE : INTENT_NEW);
        rank_log_line(&run.log, "%s", error ? error->message : "done");
    }
    liveness_stop();
    console_close(&run.console);
    rank_log_close(&run.log);
    profile_close(&run.profile);
    event_file_close(&run.events);
    metrics_close(&run.metrics);
    trainer_close(run.trainer);
    run_folder_close(&run.folder);
    error_free(run.unshared);
    if (run.job) job_free(run.job);
    return error;
}
