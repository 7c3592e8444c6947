// orchestrator/infer/runner.h: runs a model forward in this process alone, with no job and no MPI.
//
//     runner_compile(runner, &request, &forward);
//     ... write each input at runner_input(runner, &forward, i) ...
//     runner_run(runner, &forward, 0);
//     ... read each output at runner_result(runner, result) ...
#pragma once

#include "compiler/compiler.h"
#include "runtime/executor.h"
#include "runtime/mirror.h"

// The model, compiled for inputs of one shape each.
typedef struct Forward {
    Compiled compiled;
    Stage stage;
    Executor executor;
} Forward;

// Memory that is replaced by more when a program needs that.
typedef struct Area {
    Mirror mirror;
    int64_t bytes;
} Area;

// A device with a model's weights. Its programs run one at a time, and so share all their memory.
typedef struct Runner {
    const Model *model;
    int threads;
    bool runs_often; // so the device may spend memory on a faster copy of each weight
    Pages *weights;  // by parameter: floats, once they are read
    Device *device;
    DevicePointer *device_weights; // by parameter, once a program uses it
    Area settings, frame, streams, results;
    DevicePointer lent; // in place of the streams, for one run
} Runner;

// With 0 threads, it takes one for each core that this thread may use. Close it even after an error.
Error *runner_open(Runner *runner, const Model *model, int threads, bool runs_often);
// After its programs are freed.
void runner_close(Runner *runner);
// Before the first program: reads a weight now, from `value`. Any other is read from the model when it is first used.
Error *runner_read_weight(Runner *runner, int parameter, const TensorRef *value);
// In its place: room for a weight's floats, which the caller writes. After writing any of them again, renew them.
Error *runner_reserve_weight(Runner *runner, int parameter, float **values);
void runner_renew_weights(Runner *runner);
// Gives back all that the device keeps for programs, every one of which must have been freed. The weights stay.
Error *runner_restart(Runner *runner);

// The request's streams must be the model's inputs, in order. Free the program even after an error.
Error *runner_compile(Runner *runner, const GraphRequest *request, Forward *forward);
void forward_free(Forward *forward);

// Runs it on zeros, so that whatever the device does at a first use is done.
void runner_warm_up(Runner *runner, Forward *forward);

// Where an input goes, row-major and in the type that programs compute it in. NULL if the program does not read it.
void *runner_input(const Runner *runner, const Forward *forward, int input);
// For the next run of a model with one input: has the device read it where it lies, if it can. Nothing is copied then.
bool runner_lend_input(Runner *runner, const Forward *forward, const void *values);
// Returns once the results are on the host. Random numbers go by `first_sample`, the number of the first row.
Error *runner_run(Runner *runner, Forward *forward, int64_t first_sample);
static inline const void *runner_result(const Runner *runner, const Result *result) {
    return mirror_at(runner->results.mirror, result->offset).host;
}

// The type that the model's signature gives an output or, where that is absent or wrong, the one that was inferred.
DType output_type(const Model *model, const Result *result);
