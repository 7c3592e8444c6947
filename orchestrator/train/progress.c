// Follows the evaluations, for train.patience and the plateau schedule.
#include <math.h>
#include <string.h>

#include "orchestrator/job/metric_names.h"
#include "orchestrator/train/parts.h"

double scores_field(const Scores *scores, const char *field) {
    if (!strcmp(field, "eval_loss")) return scores->loss;
    if (!strcmp(field, "eval_accuracy") && scores->has_accuracy) return scores->accuracy;
    for (int i = 0; i < scores->more.count; i++)
        if (!strcmp(field, scores->more.items[i].field)) return scores->more.items[i].value;
    return NAN;
}

static bool lacks_present_step(const Rank *rank) {
    return blueprint_evaluates_after(rank->blueprint, rank->facts.step) && rank->facts.progress.step < rank->facts.step;
}

void trainer_note_progress(Trainer *trainer, const Scores *scores) {
    Rank *rank = &trainer->rank;
    if (!lacks_present_step(rank)) return;
    Progress *progress = &rank->facts.progress;
    const char *field = job_best_field(rank->job);
    progress->step = rank->facts.step;
    if (field_is_better(field, scores_field(scores, field), progress->best)) {
        progress->best = scores_field(scores, field);
        progress->stale = 0;
        return;
    }
    progress->stale++;
    if (rank->job->optimizer.schedule.kind == RATE_PLATEAU &&
        progress->stale % rank->job->optimizer.schedule.patience == 0)
        progress->reductions++;
}

Error *trainer_catch_up_progress(Trainer *trainer) {
    const Job *job = trainer->rank.job;
    bool is_steered = job->train.patience || job->optimizer.schedule.kind == RATE_PLATEAU;
    if (!is_steered || !lacks_present_step(&trainer->rank)) return NULL;
    Scores scores;
    TRY(trainer_evaluate(trainer, &scores));
    trainer_note_progress(trainer, &scores);
    return NULL;
}
