// `tutti train`, `eval` and `predict`. They do all their work through tutti.h, as any other program could.
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/cli/stored_job.h"

static volatile sig_atomic_t stop_signalled;

static void note_signal(int number) {
    (void)number;
    stop_signalled = 1;
}

void catch_stop_signals(void) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction on_hangup;
    sigaction(SIGHUP, NULL, &on_hangup);
    if (on_hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL); // nohup ignores it
    action.sa_flags |= (int)SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
}

static void show_warnings(tutti_run *run, Console *console) {
    for (const char *warning; (warning = tutti_next_warning(run));) console_warn(console, warning);
}

static void announce_training(const tutti_facts *facts, Console *console) {
    console_say(console,
                "training %s parameters on %" PRId64 " samples: %" PRId64 " steps of %" PRId64
                " (micro-batches of %" PRId64 ")",
                brief_count((double)facts->trained_parameters).chars, facts->train_samples, facts->steps, facts->batch,
                facts->micro_batch);
    char shards[32] = "";
    if (facts->shards > 1) snprintf(shards, sizeof shards, " x shards %d", facts->shards);
    console_say(console, "layout: replicas %d x stages %d%s x threads %d; %s", facts->replicas, facts->stages, shards,
                facts->threads, facts->device);
    if (facts->step) console_say(console, "resuming after step %" PRId64, facts->step);
}

static tutti_status take_step(tutti_run *run, Console *console) {
    const tutti_facts *facts = tutti_about(run);
    int64_t step = facts->step + 1;
    if (stop_signalled) tutti_request_stop(run);
    tutti_status status = tutti_step(run);
    if (facts->step == step) console_progress(console, facts);
    if (facts->eval_step == step) console_scores(console, facts);
    show_warnings(run, console);
    return status;
}

static tutti_status train(tutti_run *run, Console *console) {
    const tutti_facts *facts = tutti_about(run);
    catch_stop_signals(); // again, since hwloc may have loaded an OpenCL driver that takes them over
    show_warnings(run, console);
    announce_training(facts, console);
    if (facts->eval_step == facts->step) console_scores(console, facts); // of an evaluation redone on resuming
    console_begin_progress(console, facts->step);
    tutti_status status = TUTTI_OK;
    while (!status && facts->step < facts->steps) status = take_step(run, console);
    if (!status) status = tutti_save(run);
    if (status) return status;
    show_warnings(run, console);
    console_say(console, "done in %s: %s, fingerprint %s", brief_time(clock_seconds() - console->started).chars,
                facts->weights, facts->fingerprint);
    return TUTTI_OK;
}

static void announce_weights(const tutti_facts *facts, Console *console) {
    console_say(console, "weights: %s%s", facts->weights,
                facts->weights_are_trained ? "" : " (the starting weights, since output.dir has none)");
}

static tutti_status evaluate(tutti_run *run, Console *console) {
    announce_weights(tutti_about(run), console);
    tutti_status status = tutti_evaluate(run);
    if (tutti_about(run)->eval_step >= 0) console_scores(console, tutti_about(run)); // even if they could not be saved
    show_warnings(run, console);
    return status;
}

static tutti_status predict(tutti_run *run, Console *console) {
    const tutti_facts *facts = tutti_about(run);
    announce_weights(facts, console);
    tutti_status status = tutti_predict(run);
    if (status) return status;
    for (const char *const *path = facts->predictions; *path; path++)
        console_say(console, "wrote %s: %" PRId64 " samples", *path, facts->eval_samples);
    show_warnings(run, console);
    return TUTTI_OK;
}

typedef tutti_status Work(tutti_run *run, Console *console);

static Error *run_job(JobSource source, tutti_mode mode, Work *work) {
    tutti_run *run = tutti_create(MPI_COMM_WORLD);
    for (int i = 0; i < source.overrides.count; i++) tutti_set(run, source.overrides.items[i]);
    tutti_status status = tutti_open(run, source.path, mode);
    Console console = console_open(tutti_about(run)->rank);
    if (!status) status = work(run, &console);
    console_close(&console);
    Error *error = status ? error_failure("%s", tutti_message(run)) : NULL;
    if (error) error->status = (Status)status;
    tutti_close(run);
    return error;
}

Error *train_command(const Arguments *arguments) {
    return run_job((JobSource){.path = arguments->subject, .overrides = arguments->overrides},
                   arguments->resume      ? TUTTI_MODE_RESUME
                   : arguments->overwrite ? TUTTI_MODE_OVERWRITE
                                          : TUTTI_MODE_TRAIN,
                   train);
}

static Error *run_job_or_folder(const Arguments *arguments, tutti_mode mode, Work *work) {
    Arena arena = {0};
    JobSource source = {0};
    Error *error = job_source_find(arguments, &arena, &source);
    if (!error) error = run_job(source, mode, work);
    arena_free(&arena);
    return error;
}

Error *eval_command(const Arguments *arguments) { return run_job_or_folder(arguments, TUTTI_MODE_EVALUATE, evaluate); }
Error *predict_command(const Arguments *arguments) { return run_job_or_folder(arguments, TUTTI_MODE_PREDICT, predict); }
