// Takes a run's steps again, and compares them with its metrics and its checkpoints.
#include <inttypes.h>

#include "base/folder.h"
#include "comm/liveness.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/output/logged_steps.h"
#include "orchestrator/train/loop.h"
#include "orchestrator/train/parts.h"
#include "orchestrator/train/restore.h"

// Collective: the steps of the kept checkpoints, newest first, as rank 0 sees them.
static Error *list_checkpoints(Trainer *trainer, Steps *steps) {
    Rank *rank = &trainer->rank;
    const char *folder = trainer->checkpointer.folder;
    *steps = (Steps){0};
    TRY(group_agree(rank->world, rank_leads(rank) ? checkpoint_steps(&rank->arena, folder, steps) : NULL));
    group_broadcast(rank->world, 0, &steps->count, sizeof steps->count);
    if (!steps->count) return error_input("%s has no checkpoint, so there is nothing to verify", folder);
    if (!rank_leads(rank)) steps->items = ARENA_NEW(&rank->arena, int64_t, steps->count);
    group_broadcast(rank->world, 0, steps->items, steps->count * (int64_t)sizeof *steps->items);
    return NULL;
}

Error *trainer_begin_verifying(Trainer *trainer, int64_t *first, int64_t *last) {
    Steps kept;
    int64_t since = 0;
    TRY(list_checkpoints(trainer, &kept));
    *last = kept.items[0];
    TRY(checkpoint_repeatable_since(&trainer->checkpointer, *last, &since));
    *first = 0;
    for (int i = 1; i < kept.count; i++)
        if (kept.items[i] >= since) *first = kept.items[i];
    if (*first < since)
        return error_input("the run's settings or tutti's arithmetic changed after step %" PRId64
                           ", or a program wrote a weight just before it, and %s has no checkpoint from then on to "
                           "start from, but the last; raise output.keep_checkpoints, and train on",
                           since, trainer->checkpointer.folder);
    if (*first) TRY(checkpoint_load(&trainer->checkpointer, *first));
    return written_weights_restore(trainer);
}

static Error *compare_number(int64_t step, const char *what, double logged, double own) {
    if (logged == own) return NULL;
    return error_failure("step %" PRId64 " differs: the run logged a %s of %s, and here it is %s", step, what,
                         number_text(logged).chars, number_text(own).chars);
}

static Error *compare_with_log(LoggedSteps *log, const StepReport *own) {
    StepReport logged;
    TRY(logged_steps_find(log, own->step, &logged));
    TRY(compare_number(own->step, "learning rate", logged.learning_rate, own->learning_rate));
    TRY(compare_number(own->step, "loss", logged.loss, own->loss));
    return compare_number(own->step, "gradient norm", logged.gradient_norm, own->gradient_norm);
}

static bool is_kept(const Steps *kept, int64_t step) {
    for (int i = 0; i < kept->count; i++)
        if (kept->items[i] == step) return true;
    return false;
}

static Error *repeat_steps(Trainer *trainer, LoggedSteps *log, int64_t last) {
    Rank *rank = &trainer->rank;
    Steps kept;
    TRY(list_checkpoints(trainer, &kept));
    loader_start(&trainer->loaders[SPLIT_TRAIN], rank->facts.step + 1, last);
    while (rank->facts.step < last) {
        StepReport report;
        liveness_at_step(rank->facts.step + 1);
        TRY(trainer_catch_up_progress(trainer));
        TRY(loop_take_step(trainer, 0, &report));
        TRY(group_agree(rank->world, rank_leads(rank) ? compare_with_log(log, &report) : NULL));
        if (report.step < last && !is_kept(&kept, report.step)) continue;
        trainer_finish_step(trainer);
        Error *error = checkpoint_compare(&trainer->checkpointer);
        if (error) error->status = STATUS_FAILURE;
        TRY(error_wrap(error, "step %" PRId64 " differs in its checkpoint", report.step));
    }
    return NULL;
}

Error *trainer_verify(Trainer *trainer, int64_t last) {
    Rank *rank = &trainer->rank;
    LoggedSteps log = {0};
    const char *path = path_join(&rank->arena, rank->job->output.dir, "metrics.jsonl");
    Error *error = group_agree(rank->world, rank_leads(rank) ? logged_steps_open(&log, path) : NULL);
    if (!error) error = repeat_steps(trainer, &log, last);
    logged_steps_close(&log);
    return error;
}
