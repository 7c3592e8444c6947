// `tutti verify`: opens a run's own job on the present ranks, and has the trainer take its steps again.
#include <inttypes.h>

#include "comm/liveness.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/cli/stored_job.h"
#include "orchestrator/train/trainer.h"

static Error *read_job(const Arguments *arguments, Arena *arena, const Job **job) {
    JobSource source = {0};
    TRY(stored_job_find(arguments, PURPOSE_TRAIN, arena, &source));
    return group_agree(arguments->world,
                       job_read(source.path, source.overrides.items, source.overrides.count, PURPOSE_TRAIN, job));
}

static const Job *as_resumed(const Job *job, Arena *arena) {
    Job *resumed = arena_copy(arena, job, sizeof *job);
    resumed->resumes = true;
    return resumed;
}

static Error *verify(Trainer *trainer, Console *console) {
    const RankFacts *facts = trainer_facts(trainer);
    int64_t first = 0, last = 0;
    TRY(trainer_begin_verifying(trainer, &first, &last));
    console_say(console, "verifying steps %" PRId64 " to %" PRId64 ": %s x threads %d; %s", first + 1, last,
                layout_text(facts->blueprint->layout).chars, facts->threads, facts->device);
    TRY(trainer_verify(trainer, last));
    console_say(console, "the losses, the gradients' norms and the checkpoints agree in every bit");
    return NULL;
}

Error *verify_command(const Arguments *arguments) {
    Group *world = arguments->world;
    Arena arena = {0};
    Warnings warnings = {0}; // the run has given them already
    const Job *job = NULL;
    Trainer *trainer = NULL;
    Console console = console_open(group_rank(world));
    Error *error = read_job(arguments, &arena, &job);
    bool is_watched = !error && liveness_start(world, job->parallel.timeout);
    if (!error) error = trainer_open(as_resumed(job, &arena), PURPOSE_TRAIN, world, &warnings, &trainer);
    if (!error) error = verify(trainer, &console);
    if (is_watched) liveness_stop();
    console_close(&console);
    trainer_close(trainer);
    job_free(job);
    warnings_free(&warnings);
    arena_free(&arena);
    return error;
}
