// tests/support/launch.h: runs the built `tutti`, or a program of tests/programs/, alone or under mpirun; and writes
// small jobs for it.
//
//     test_job_files(&PERCEPTRON);
//     Outcome outcome = test_run(2, "TUTTI_SHARING_RANKS=1 tutti train job.cfg --set output.dir=%s", folder);
//     assert_status(outcome, 0);
#pragma once

#include <sys/types.h>

#include "base/shape.h"
#include "tests/support/support.h"

typedef struct Outcome {
    const char *command;
    int status; // 124 if it ran out of time, and 128 + N for signal N
    const char *out, *err;
} Outcome;

// Each rank's shell runs the one command in the test's folder, with its number in $RANK. One rank means no mpirun.
// The command's time limit is LAUNCH_SECONDS, so give the suite a longer one.
enum { LAUNCH_SECONDS = 120 };
Outcome test_run(int ranks, const char *format, ...) PRINTF_LIKE(2, 3);

// Goes before a program that starts MPI itself, as the manual asks.
#define OWN_MPI "HWLOC_COMPONENTS=-gl,-opencl "

// The two halves of test_run, for a test that does something in between.
typedef struct Started {
    const char *command, *stem;
    pid_t process;
} Started;

// `mpirun_flags` may be NULL.
Started test_start(int ranks, const char *mpirun_flags, const char *format, ...) PRINTF_LIKE(3, 4);
Outcome test_finish(Started started);
// Waits for the rank to start.
pid_t test_rank_process(Started started, int rank);
// Waits until a file in the test's folder holds the words.
void test_await(const char *name, const char *words);

// Returns a socket that listens as TensorBoard would, and never blocks. The test moves to a network of its own, where
// that stalls no other test, or is skipped if it cannot.
int test_listen_on_port_6006(void);

// Ends the test on any other status, showing the command and what it said.
void assert_status(Outcome outcome, int status);
// Expects that status and exactly one "tutti: error:", whose line holds each of the words up to the first NULL.
#define expect_one_error(outcome, status, ...)                                                                         \
    expect_one_error_with(outcome, status, (const char *const[]){__VA_ARGS__, NULL})
void expect_one_error_with(Outcome outcome, int status, const char *const *words);

// A stream of seeded samples: floats in [-1, 1), or with `classes`, integers below that.
typedef struct TestStream {
    const char *name;
    Shape sample;
    int classes;
} TestStream;

typedef struct TestJob {
    const char *model; // as in onnx_text.h
    TestStream streams[4];
    const char *loss; // the keys of that group
    int samples;      // to train on; 0 means 48
} TestJob;

enum { TEST_EVAL_SAMPLES = 11 };

// Writes model.onnx, NAME.npy and NAME-eval.npy for each stream, and job.cfg: 4 steps of AdamW at 0.01, on batches of
// 16 in micro-batches of 2, with one thread, into the folder "run". --set changes any of that.
void test_job_files(const TestJob *job);

// Three layers: x [N,6] -> h1, a1 -> h2, a2 -> y [N,3], with weights w1, b1 to w3, b3 and the target "label".
extern const TestJob PERCEPTRON;
// Two convolutions, each with BatchNormalization, then Dropout and a Gemm.
extern const TestJob NORMALIZED_NETWORK;
// Attention and GELU as exporters spell them out, and an output layer tied to the embedding.
extern const TestJob TRANSFORMER;
