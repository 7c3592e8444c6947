// tests/support/runs.h: trains the job that test_job_files wrote, and reads and compares run folders.
// Names of files and folders are relative to the test's folder.
#pragma once

#include <jansson.h>

#include "base/safetensors.h"
#include "tests/support/launch.h"

// Flags, which join by standing side by side: STAGES(2) SET("parallel.recompute=true").
#define SET(setting) " --set '" setting "'"
#define STAGES(count) SET("parallel.stages=" #count)
#define SCHEDULE(name) SET("parallel.schedule=" name)
#define UNSHARDED SET("parallel.shard_optimizer=false")
#define SHARDS(count) SET("parallel.shards=" #count)
#define SLICED SET("parallel.shard_weights=true")
#define RECOMPUTE SET("parallel.recompute=true")
#define IN_ORDER SET("data.shuffle=false")

typedef struct TestLayout {
    int ranks;
    const char *flags;
    int sharing_ranks; // TUTTI_SHARING_RANKS, unless 0
} TestLayout;

// Trains into the folder, and ends the test if that fails.
Outcome test_train(int ranks, const char *folder, const char *flags);
// Trains on one rank into "alone", and expects the same of each layout. All of them get the common flags.
// Shards cut even the tiniest weight.
void expect_same_on_layouts(const char *common_flags, const TestLayout *layouts, int count);
#define EXPECT_SAME_ON(common_flags, ...)                                                                              \
    expect_same_on_layouts(common_flags, (TestLayout[]){__VA_ARGS__},                                                  \
                           (int)(sizeof((TestLayout[]){__VA_ARGS__}) / sizeof(TestLayout)))

bool test_same_files(const char *a, const char *b);
// Whether the weights, and the metrics apart from times, have the same bits. A metric that the job should give
// and that neither run has fails the test.
bool test_same_training(const char *a, const char *b);
// The same, and for each anchor of the first too.
bool test_same_runs(const char *a, const char *b);

// The values of a key in a run's metrics.jsonl, from the lines that have it.
typedef LIST(double) Series;
Series test_metric(const char *folder, const char *key);
// A number at the top level of a JSON file.
double test_json_number(const char *name, const char *key);

typedef struct Floats {
    Shape shape;
    int64_t count;
    const float *values;
} Floats;

// From a .npy file of any type, and from a safetensors file.
Floats test_array(const char *name);
Floats test_weight(const char *name, const char *weight);
// The starting values of a float initializer of model.onnx.
Floats test_initializer(const char *weight);
void test_save_weight(const char *name, const char *weight, Shape shape, const float *values);
// The largest difference of any element, relative where the second is above 1. Infinite for a NaN.
double test_difference(const float *a, const float *b, int64_t count);
