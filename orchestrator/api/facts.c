// What a run tells its caller about itself.
#include <math.h>

#include "orchestrator/api/run.h"

static void note_job(tutti_facts *facts, const RankFacts *rank) {
    const Blueprint *blueprint = rank->blueprint;
    const Job *job = blueprint->job;
    facts->steps = blueprint->steps;
    facts->train_samples = blueprint->samples[SPLIT_TRAIN];
    facts->eval_samples = blueprint->samples[SPLIT_EVAL];
    facts->batch = job->batch.global;
    facts->micro_batch = job->batch.micro;
    for (int i = 0; i < blueprint->weight_count; i++)
        if (weight_is_trained(&blueprint->weights[i])) facts->trained_parameters += blueprint->weights[i].count;
    facts->replicas = blueprint->layout.replicas;
    facts->stages = blueprint->layout.stages;
    facts->shards = blueprint->layout.shards;
    facts->threads = rank->threads;
    facts->device = rank->device;
    facts->weights = blueprint->weights_file ? blueprint->weights_file : job->model.file;
    facts->weights_are_trained = blueprint->weights_origin != WEIGHTS_OF_START;
}

void run_refresh_facts(tutti_run *run) {
    tutti_facts *facts = &run->facts;
    const Recorder *recorder = &run->recorder;
    if (!facts->replicas) note_job(facts, trainer_facts(run->trainer));
    facts->weights_written = trainer_facts(run->trainer)->weights_written;
    if (run->purpose != PURPOSE_TRAIN) return;
    facts->step = recorder->facts->step;
    facts->steps = last_step_of(recorder->facts);
    facts->epoch = recorder->report.epoch;
    facts->step_samples = recorder->report.samples;
    facts->loss = recorder->report.loss;
    facts->learning_rate = recorder->report.learning_rate;
    facts->gradient_norm = recorder->report.gradient_norm;
    run_note_scores(run, recorder->eval_step, &recorder->scores);
    if (!recorder->fingerprint.chars[0]) return;
    facts->fingerprint = recorder->fingerprint.chars;
    facts->weights = recorder->weights_file;
    facts->weights_are_trained = true;
}

void run_note_scores(tutti_run *run, int64_t step, const Scores *scores) {
    run->facts.eval_step = step;
    run->facts.eval_loss = scores->loss;
    run->facts.eval_accuracy = scores->has_accuracy ? scores->accuracy : NAN;
    for (int i = 0; i < scores->more.count; i++)
        run->scores[i] = (tutti_score){scores->more.items[i].field, scores->more.items[i].value};
    run->facts.scores = run->scores;
    run->facts.score_count = scores->more.count;
}

const tutti_facts *tutti_about(const tutti_run *run) { return &run->facts; }

const char *tutti_message(const tutti_run *run) { return run->outcome ? run->outcome->message : ""; }

const char *tutti_next_warning(tutti_run *run) {
    if (!run->is_open) return NULL;
    while (run->warnings_given < run->warnings.list.count) {
        const Warning *warning = &run->warnings.list.items[run->warnings_given++];
        if (!job_ignores(run->job, warning->kind)) return warning->line;
    }
    return NULL;
}

const char *tutti_version(void) { return TUTTI_VERSION; }
