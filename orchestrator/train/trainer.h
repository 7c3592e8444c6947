// orchestrator/train/trainer.h: a job running on a group of ranks. loop.h takes its steps.
//
// Every function is collective, and returns the same outcome on every rank. None prints or exits.
#pragma once

#include "comm/host.h"
#include "orchestrator/plan/memory_use.h"

typedef struct Trainer Trainer;
typedef struct Trace Trace;

typedef enum Activity { TIME_COMPUTE, TIME_COMMUNICATION, TIME_DATA, TIME_IDLE, ACTIVITY_COUNT } Activity;

// How the evaluations have gone, by train.best. It steers train.patience and the plateau schedule.
typedef struct Progress {
    int64_t step;       // of the last evaluation that it counts, or 0
    double best;        // NaN before the first
    int64_t stale;      // evaluations since the best
    int64_t reductions; // of the learning rate
} Progress;

// What a rank knows of itself.
typedef struct RankFacts {
    const Blueprint *blueprint;
    int rank, ranks, replica, stage, shard, threads;
    int local_replicas; // those of this stage that share memory with this rank, itself included
    Host host;
    const char *device;
    MemoryUse memory;
    int64_t step; // the last that is done
    Progress progress;
    double seconds[ACTIVITY_COUNT];
    int64_t weights_written; // calls of trainer_write_weight that went into the present state
} RankFacts;

// The run's length, or the present step once train.patience has run out.
static inline int64_t last_step_of(const RankFacts *facts) {
    int64_t patience = facts->blueprint->job->train.patience;
    return patience && facts->progress.stale >= patience ? facts->step : facts->blueprint->steps;
}

// Checks, compiles, allocates and loads the weights; writes nothing. Borrows the job, the group and the warnings, to
// which it goes on adding. Close the trainer even after an error.
Error *trainer_open(const Job *job, Purpose purpose, Group *world, Warnings *warnings, Trainer **result);
void trainer_close(Trainer *trainer);
const RankFacts *trainer_facts(const Trainer *trainer);

// Goes on from the newest sound checkpoint in output.dir, if there is one. It changes no file's contents.
Error *trainer_restore(Trainer *trainer);
// Before the first step: opens the anchors' files in output.dir, and starts reading samples.
Error *trainer_begin(Trainer *trainer);

// Numbers for the metrics that only some jobs have, by the names of their fields. The names last as long as the
// trainer.
typedef struct ExtraFields {
    int count;
    struct ExtraField {
        const char *field;
        double value;
    } items[MOST_LOSS_TERMS + EVAL_METRIC_COUNT];
} ExtraFields;

static inline void extra_fields_add(ExtraFields *extra, const char *field, double value) {
    extra->items[extra->count++] = (struct ExtraField){.field = field, .value = value};
}

typedef struct StepReport {
    int64_t step, epoch, samples; // the first two from 1
    double loss, learning_rate, gradient_norm;
    ExtraFields more; // each term's loss, unweighted, and the share of padding
    uint64_t flags;   // the bitwise OR of every rank's
} StepReport;

// A step ends with the new weights still on their way between the replicas, so that the next can start on the first of
// them. Call this before anything else that uses them. Evaluating, checkpointing and closing do so themselves.
void trainer_finish_step(Trainer *trainer);

typedef enum CheckpointTiming {
    CHECKPOINT_NOW,
    CHECKPOINT_IN_BACKGROUND, // while training goes on; a later step reports its failure
} CheckpointTiming;

// Saves the state after the last step, and brings the anchors' files up to it.
Error *trainer_checkpoint(Trainer *trainer, CheckpointTiming timing);
// Waits for a checkpoint that is going on in the background.
Error *trainer_finish_checkpoint(Trainer *trainer);
// Records this rank's work from now on, or with NULL stops doing so.
void trainer_trace(Trainer *trainer, Trace *trace);

// In place of restoring and beginning: finds the steps of the run in output.dir that can be taken again, which are
// those after `first` up to `last`, and loads the state after `first`.
Error *trainer_begin_verifying(Trainer *trainer, int64_t *first, int64_t *last);
// Takes those steps. It changes no file. A failure names the first step that differs from the run's in any bit.
Error *trainer_verify(Trainer *trainer, int64_t last);

typedef struct Scores {
    int64_t samples;
    double loss;
    bool has_accuracy;
    double accuracy;
    ExtraFields more; // each term's loss, and train.metrics
} Scores;

// By the name of its field, such as "eval_loss". NaN if there is none.
double scores_field(const Scores *scores, const char *field);

Error *trainer_evaluate(Trainer *trainer, Scores *scores);
// Counts the scores of the present step toward its Progress, if the job asks for an evaluation after this step.
void trainer_note_progress(Trainer *trainer, const Scores *scores);
// Evaluates and does that, if the run is steered by its Progress and that lacks the present step.
Error *trainer_catch_up_progress(Trainer *trainer);
// Writes a file for each of the model's outputs that has a row for each sample, and lists them as paths from
// output.dir.
Error *trainer_predict(Trainer *trainer, Arena *for_names, Strings *written);

// A copy for the caller, who starts it as {0} and releases its values. Each read replaces what it held.
typedef struct Readout {
    DType dtype;
    int64_t rows; // a first axis before `row`, or -1 for none
    Shape row;
    int64_t bytes;
    Pages values;
} Readout;

// A grouped weight has a row for each copy.
Error *trainer_read_weight(Trainer *trainer, const char *name, Readout *readout);
// The anchor's last kept step, or its sum so far.
Error *trainer_read_anchor(Trainer *trainer, const char *name, Readout *readout);
// Runs the eval split, and gives this rank those samples' rows of one output.
Error *trainer_read_output(Trainer *trainer, const char *name, Span samples, Readout *readout);

// `values` are in memory, and count on rank 0; another rank gives the same, or NULL. A grouped weight takes one row for
// each copy, or one copy for all. In training, the next checkpoint holds what was written, even of a frozen weight.
Error *trainer_write_weight(Trainer *trainer, const char *name, const TensorRef *values);

// The trainer itself if it was opened to predict. One that trains gives a second, which it owns, with the weights that
// an evaluation would use now.
Error *trainer_for_predicting(Trainer *trainer, Trainer **predictor);
// Gives every rank those weights. `values` are by parameter, each with room for one copy.
Error *trainer_copy_evaluated_weights(Trainer *trainer, float *const *values);

typedef struct Fingerprint {
    char chars[17];
} Fingerprint;

// Under optimizer.ema the evaluated weights are the averages. Otherwise the two are the same.
typedef enum WhichWeights { TRAINED_WEIGHTS, EVALUATED_WEIGHTS } WhichWeights;

// Rank 0 writes the file, a little at a time, and alone gets the fingerprint.
Error *trainer_save_weights(Trainer *trainer, WhichWeights which, const char *path, Fingerprint *fingerprint);
// The model for inference, with the weights of a file that trainer_save_weights wrote.
Error *trainer_save_model(Trainer *trainer, const char *weights_path, const char *path);
