// `tutti eval` and `tutti predict`, and the reading of a job that they share with `tutti train`.
#include "comm/liveness.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/output/metrics.h"
#include "orchestrator/output/run_folder.h"

Error *read_job(const Arguments *arguments, Purpose purpose, Group *world, Job **job) {
    *job = NULL;
    Error *error = job_read(arguments->subject, arguments->overrides.items, arguments->overrides.count, purpose, job);

    return world ? group_agree(world, error) : error;
}

static Error *evaluate(Trainer *trainer, Console *console, Group *world, Arena *arena) {
    Scores scores;
    TRY(trainer_evaluate(trainer, &scores));
    console_scores(console, "eval", &scores);
    return group_rank(world)
               ? NULL
               : write_scores(path_join(arena, trainer_facts(trainer)->blueprint->job->output.dir, "eval.json"),
                              &scores);
}

static Error *predict(Trainer *trainer, Console *console, Group *world, Arena *arena) {
    const Blueprint *blueprint = trainer_facts(trainer)->blueprint;
    const char *dir = blueprint->job->output.dir, *folder = path_join(arena, dir, "predictions");
    TRY(trainer_predict(trainer, folder));
    for (int i = 0; i < blueprint->model.outputs.count && !group_rank(world); i++) {
        const char *name = path_for_tensor(arena, "predictions", blueprint->model.outputs.items[i]);
        if (!file_exists(path_join(arena, dir, name))) continue;
        console_say(console, "wrote %s: %lld samples", path_join(arena, dir, name),
                    (long long)blueprint->samples[SPLIT_EVAL]);
        TRY(run_folder_claim(dir, name));
    }
    return NULL;
}

static Error *use_trainer(Trainer *trainer, Purpose purpose, Group *world) {
    const Blueprint *blueprint = trainer_facts(trainer)->blueprint;
    const Job *job = blueprint->job;
    Console console = console_open(world);
    Arena arena = {0};
    TRY(group_agree(world, group_rank(world) ? NULL : job_blame(job, "output.dir", folder_create(job->output.dir))));
    console_say(&console, "weights: %s%s", blueprint->weights_file ? blueprint->weights_file : job->model.file,
                blueprint->weights_file && blueprint->weights_file != job->model.weights
                    ? ""
                    : " (the starting weights, since output.dir has none)");
    Error *error = (purpose == PURPOSE_EVAL ? evaluate : predict)(trainer, &console, world, &arena);
    while (!error && console_next_warning(&console, blueprint)) continue;
    arena_free(&arena);
    return error;
}

static Error *run_job(const Arguments *arguments, Purpose purpose, Group *world) {
    Job *job = NULL;
    Trainer *trainer = NULL;
    Error *error = read_job(arguments, purpose, world, &job);
    if (!error) liveness_start(world, job->parallel.timeout, print_error);
    if (!error) error = trainer_open(job, purpose, world, &trainer);
    if (!error) error = use_trainer(trainer, purpose, world);
    liveness_stop();
    trainer_close(trainer);
    if (job) job_free(job);
    return error;
}

Error *eval_command(const Arguments *arguments, Group *world) { return run_job(arguments, PURPOSE_EVAL, world); }
Error *predict_command(const Arguments *arguments, Group *world) { return run_job(arguments, PURPOSE_PREDICT, world); }
