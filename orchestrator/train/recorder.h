// orchestrator/train/recorder.h: fills the run folder as training goes on: metrics, logs, checkpoints and the results.
// It also says when each is due. Functions that return an error are collective.
#pragma once

#include "orchestrator/output/event_file.h"
#include "orchestrator/output/metrics.h"
#include "orchestrator/output/profile.h"
#include "orchestrator/output/rank_log.h"
#include "orchestrator/output/run_folder.h"

typedef struct Recorder {
    Group *world;
    bool leads; // rank 0, which alone has the folder and the metrics
    Trainer *trainer;
    const RankFacts *facts;
    const Job *job;
    Warnings *warnings;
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
    Error *unshared; // of this rank's own writing; the others hear of it with the next step
    bool has_gap;    // such an error was met, and no checkpoint may get ahead of what it left unwritten
    // What has come of it so far.
    StepReport report;
    Scores scores;
    int64_t eval_step;       // of the scores, or -1
    Fingerprint fingerprint; // "" until the weights are saved
} Recorder;

// Takes the folder, and resumes if that is the intent. Borrows the trainer. End it even after an error.
Error *recorder_begin(Recorder *recorder, Trainer *trainer, Group *world, Warnings *warnings, Intent intent);
// Finishes a checkpoint that is under way, and puts the words at the end of the log.
void recorder_end(Recorder *recorder, const char *last_words);

// Returns the flags that this rank is to send with the step.
uint64_t recorder_before_step(Recorder *recorder, bool stop_requested);
Error *recorder_log_step(Recorder *recorder, const StepReport *report);
// After a step has failed: saves the one before it, which is finished work, and returns the error.
Error *recorder_fail_with_checkpoint(Recorder *recorder, Error *error);

// These three are about the last step that was logged, and give the same answer on every rank.
bool recorder_evaluation_is_due(const Recorder *recorder);
bool recorder_stop_is_due(const Recorder *recorder);
bool recorder_checkpoint_is_due(const Recorder *recorder);

// Only finds the scores.
Error *recorder_evaluate(Recorder *recorder);
// Also puts them into the metrics, and keeps the weights if they are the best so far.
Error *recorder_log_evaluation(Recorder *recorder);
Error *recorder_checkpoint(Recorder *recorder, CheckpointTiming timing);
// Saves a checkpoint, and gives STATUS_STOPPED.
Error *recorder_stop(Recorder *recorder);
// A checkpoint, the weights, the model and the summary.
Error *recorder_save(Recorder *recorder);
