// orchestrator/api/training.h: drives a trainer, and fills the run folder. Every function is collective.
#pragma once

#include "orchestrator/output/event_file.h"
#include "orchestrator/output/metrics.h"
#include "orchestrator/output/profile.h"
#include "orchestrator/output/rank_log.h"
#include "orchestrator/output/run_folder.h"

typedef struct Training {
    Group *world;
    bool leads; // rank 0, which alone has the folder and the metrics
    Trainer *trainer;
    const RankFacts *facts;
    const Job *job;
    Arena arena;
    bool has_begun;
    RunFolder folder;
    Metrics metrics;
    EventFile events;
    Profile profile;
    RankLog log;
    int warnings_logged;
    const char *stop_file, *weights_file, *best_candidate;
    int64_t first_step, checkpoint_step; // that this launch went on from, and of the last checkpoint that it began
    double stepped_at, checkpointed_at, logged_at, looked_at;
    Error *unshared; // of rank 0's own writing; the others hear of it with the next step
    bool has_gap;    // such an error was met, and no checkpoint may get ahead of what it left unwritten
    // What has come of it so far.
    StepReport report;
    Scores scores;
    int64_t eval_step;       // of the scores, or -1
    Fingerprint fingerprint; // "" until the weights are saved
} Training;

// Takes the folder, and resumes if that is the intent. Borrows the trainer. End it even after an error.
Error *training_begin(Training *training, Trainer *trainer, Group *world, Intent intent);
// Finishes a checkpoint that is under way, and puts the words at the end of the log.
void training_end(Training *training, const char *last_words);

// A step, and what is due after it. A failure leaves a checkpoint of the last whole step. So does a wish to stop on any
// rank, which gives STATUS_STOPPED unless the step was the last.
Error *training_step(Training *training, bool wishes_to_stop);
// Only finds the scores. Those that are due after a step also go into the metrics.
Error *training_evaluate(Training *training);
Error *training_checkpoint(Training *training);
// A checkpoint, the weights, the model and the summary.
Error *training_save(Training *training);
