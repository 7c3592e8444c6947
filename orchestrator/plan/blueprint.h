// orchestrator/plan/blueprint.h: a job with its model and data opened, checked against each other, compiled and placed
// on stages. It is the same on every rank, and needs no MPI.
#pragma once

#include <stdlib.h>

#include "base/warnings.h"
#include "comm/lanes.h"
#include "compiler/compiler.h"
#include "orchestrator/data/dataset.h"

// Shapes are static, so a short last micro-batch has programs of its own, over the same weights.
typedef enum Variant { TRAIN_FULL, TRAIN_SHORT, EVAL_FULL, EVAL_SHORT, VARIANT_COUNT } Variant;

// A parameter of the model, as this job treats it.
typedef struct Weight {
    const char *name;
    Shape shape;
    int64_t count;
    TensorRef start; // its values, or `start_copies` sets of them
    int64_t start_copies;
    bool decays;
    int grouping;        // its entry in model.grouped, or -1
    int copies;          // groups of replicas that train it apart
    ParameterUse use;    // over all the variants
    int home;            // the stage that updates and saves it; -1 where no stage reads it
    int64_t first_block; // among the blocks of all trained weights, by name and then by copy
} Weight;

static inline bool weight_is_trained(const Weight *weight) { return weight->use.gradient_stage[TREE_DENSE] >= 0; }
static inline int64_t weight_blocks(const Weight *weight) { return divide_up(weight->count, NORM_BLOCK); }

// Where the weights come from. Training always opens with the starting ones, and a resume then loads its checkpoint.
typedef enum WeightsOrigin { WEIGHTS_OF_START, WEIGHTS_OF_RUN, WEIGHTS_OF_CHECKPOINT } WeightsOrigin;

typedef struct Blueprint {
    Arena arena;
    Job *job;
    Purpose purpose;
    int replicas, stages;
    Model model;
    WeightsOrigin weights_origin;
    const char *weights_file;     // or a checkpoint's folder; NULL for the model's own weights
    uint64_t checkpoint_checksum; // of such a checkpoint, for the ranks to verify between them
    Dataset *data[SPLIT_COUNT];
    int64_t samples[SPLIT_COUNT];
    int target; // the loss's stream, or -1
    int64_t steps, steps_per_epoch;
    LaneTree tree;
    bool micro_shapes_result; // the model mixes its samples, so another batch.micro would train something else
    bool has[VARIANT_COUNT];
    Compiled compiled[VARIANT_COUNT];
    Weight *weights; // by parameter
    int weight_count;
    int64_t norm_blocks;
    Warnings *warnings;
} Blueprint;

// Borrows the job and fills in its open defaults. Close the blueprint even after an error.
Error *blueprint_open(Blueprint *blueprint, Job *job, Purpose purpose, int ranks);
void blueprint_close(Blueprint *blueprint);
// Gives the memory of the compiled graphs back to the system. No stage can be planned afterwards.
void blueprint_free_graphs(Blueprint *blueprint);

// Whether TUTTI_VERIFY is set, which has the compiler check its graph after every pass.
static inline bool verification_is_on(void) { return getenv("TUTTI_VERIFY") != NULL; }

// The variant that the others take their placement from.
static inline const Compiled *blueprint_main(const Blueprint *blueprint) {
    return &blueprint->compiled[blueprint->purpose == PURPOSE_TRAIN ? TRAIN_FULL : EVAL_FULL];
}

// The replicas of a stage are neighbours, since gradients outweigh what crosses between stages.
static inline int rank_of(const Blueprint *blueprint, int replica, int stage) {
    return stage * blueprint->replicas + replica;
}

// A run of samples: an optimizer step's, or all of the eval split.
typedef struct Batch {
    Split split;
    int64_t epoch;          // from 0
    int64_t first, samples; // positions in the epoch's order
    int64_t micro_batches;
} Batch;

typedef struct MicroBatch {
    Variant variant;
    int64_t first, samples; // a model of fixed batch size is padded beyond these
} MicroBatch;

// `step` counts from 1, and means nothing for the eval split.
Batch blueprint_batch(const Blueprint *blueprint, Split split, int64_t step);
MicroBatch blueprint_micro_batch(const Blueprint *blueprint, const Batch *batch, int64_t index);
