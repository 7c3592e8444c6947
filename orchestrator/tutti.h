// tutti.h: trains an ONNX model inside your own MPI program. The manual's page on the C API has the whole story.
//
//     tutti_run *run = tutti_create(MPI_COMM_WORLD);
//     tutti_status status = tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN);
//     while (!status && tutti_about(run)->step < tutti_about(run)->steps) status = tutti_step(run);
//     if (!status) status = tutti_save(run);
//     if (status) fprintf(stderr, "%s\n", tutti_message(run));
//     tutti_close(run);
//
// Call it from the thread that calls MPI. It prints nothing, catches no signal, and neither starts nor ends MPI.
#ifndef TUTTI_H
#define TUTTI_H

#include <mpi.h>
#include <stdint.h>

#include "tutti_model.h" // the types of statuses and arrays, and inference without MPI

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tutti_run tutti_run;

// As `tutti train`, `train --resume`, `train --overwrite`, `eval` and `predict`.
typedef enum tutti_mode {
    TUTTI_MODE_TRAIN,
    TUTTI_MODE_RESUME,
    TUTTI_MODE_OVERWRITE,
    TUTTI_MODE_EVALUATE,
    TUTTI_MODE_PREDICT
} tutti_mode;

typedef enum tutti_split { TUTTI_SPLIT_TRAIN, TUTTI_SPLIT_EVAL } tutti_split;

typedef struct tutti_score {
    const char *field; // as in metrics.jsonl, such as "eval_f1"
    double value;
} tutti_score;

// Later releases add fields at the end only.
typedef struct tutti_facts {
    int64_t step, steps;                       // the last that is done, and the job's length
    int64_t epoch, step_samples;               // of the last step
    double loss, learning_rate, gradient_norm; // of the last step
    int64_t eval_step;                         // after which the last evaluation ran, or -1
    double eval_loss, eval_accuracy;           // the second is NaN where there are no classes
    int64_t train_samples, eval_samples, batch, micro_batch, trained_parameters;
    int rank, replicas, stages, threads;
    const char *device;
    const char *weights;            // the file or checkpoint that they came from, or that tutti_save wrote
    int weights_are_trained;        // whether those are the run's own, in output.dir
    const char *fingerprint;        // after tutti_save
    const char *const *predictions; // the files that tutti_predict wrote, up to a NULL
    int64_t weights_written;        // the calls of tutti_write_weight whose effect the run has, across resumes
    const tutti_score *scores;      // the last evaluation's train.metrics, and each term's loss
    int score_count;
    int shards;
} tutti_facts;

// ---- Setting up. These are not collective; a mistake in one also fails tutti_open, on every rank.

// The run works on a copy of the communicator, which tutti_open makes. Never NULL.
tutti_run *tutti_create(MPI_Comm communicator);
tutti_run *tutti_create_fortran(MPI_Fint communicator);
// Overrides a key of the job, as --set does: "optimizer.lr=3e-4".
tutti_status tutti_set(tutti_run *run, const char *assignment);

// Gives a stream this rank's own samples, a row each, in place of a file. The stream is all ranks' rows, in the order
// of the ranks; a rank may have none. They are read during each step, so they may change between steps.
tutti_status tutti_feed_memory(tutti_run *run, const char *stream, tutti_split split, const tutti_array *samples);
// Writes those of this rank's rows, one after another, and returns 0. It is called on the caller's thread.
typedef int tutti_reader(void *context, const int64_t *rows, int64_t count, void *values);
// The same, for samples that are made on demand. `samples` gives their type and shape alone.
tutti_status tutti_feed_callback(tutti_run *run, const char *stream, tutti_split split, const tutti_array *samples,
                                 tutti_reader *reader, void *context);

// ---- Working. These are collective, and give every rank the same status and message.

tutti_status tutti_open(tutti_run *run, const char *job_file, tutti_mode mode);
// One optimizer step, with the metrics, evaluation and checkpoint that the job asks for after it.
tutti_status tutti_step(tutti_run *run);
// Scores the eval samples. In TUTTI_MODE_EVALUATE it writes eval.json too.
tutti_status tutti_evaluate(tutti_run *run);
// Runs the eval samples, and writes predictions/NAME.npy. Training goes on as if it had not.
tutti_status tutti_predict(tutti_run *run);
// Returns once a checkpoint of the last step is safe on disk.
tutti_status tutti_checkpoint(tutti_run *run);
// A checkpoint, then weights.safetensors, model.onnx and summary.json. Training may go on afterwards.
tutti_status tutti_save(tutti_run *run);

// Every rank gets the values, which belong to the run and last until its next read.
tutti_status tutti_read_weight(tutti_run *run, const char *name, tutti_array *weight);
// What the anchor's file gained in the last step that it kept; for a `sum`, the sum so far.
tutti_status tutti_read_anchor(tutti_run *run, const char *name, tutti_array *anchor);
// Runs the eval samples, and gives each rank the rows of one output that it asks for.
tutti_status tutti_read_output(tutti_run *run, const char *name, int64_t first, int64_t count, tutti_array *rows);

// Replaces a weight with rank 0's floats. Another rank gives the same, or NULL. It is saved with the next checkpoint.
tutti_status tutti_write_weight(tutti_run *run, const char *name, const tutti_array *weight);
// Gives each rank a model with the weights that an evaluation would use now, to run rows of its own. `*model` is NULL,
// or a model from an earlier call, which then only gets the new weights. It may outlive the run; free it yourself.
tutti_status tutti_copy_model(tutti_run *run, tutti_model **model);

// Frees the run, whatever became of it, and saves nothing new. Collective once tutti_open has been called.
void tutti_close(tutti_run *run);

// ---- Any rank may call these on its own.

// Kept up to date, at one address, until the run is closed.
const tutti_facts *tutti_about(const tutti_run *run);
// Why the last call that returned a status did not return TUTTI_OK, or "".
const char *tutti_message(const tutti_run *run);
// Each warning once, then NULL. Rank 0 has all that matter.
const char *tutti_next_warning(tutti_run *run);
// The next step ends with a checkpoint and TUTTI_STOPPED. Safe in a signal handler.
void tutti_request_stop(tutti_run *run);

// For what no call can return: a rank that has been stuck for parallel.timeout, or a malloc of a few bytes that failed.
// The handler should end the job, as with MPI_Abort. Without one, ranks are not watched, and such a malloc aborts.
void tutti_on_fatal(void (*handler)(const char *message));

#ifdef __cplusplus
}
#endif

#endif
