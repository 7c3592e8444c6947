// orchestrator/plan/blueprint.h: a job with its model and data opened, checked against each other, compiled and placed
// on stages. It is the same on every rank, and needs no MPI.
#pragma once

#include <stdlib.h>

#include "base/warnings.h"
#include "comm/lanes.h"
#include "compiler/compiler.h"
#include "orchestrator/data/dataset.h"
#include "orchestrator/plan/buckets.h"
#include "orchestrator/plan/layout.h"
#include "orchestrator/plan/loss_terms.h"
#include "orchestrator/plan/measured.h"

// The model, compiled for one mode and one size of micro-batch. Shapes are static, so a short last micro-batch needs a
// variant of its own. All variants use the same weights.
typedef struct Variant {
    int index; // in the blueprint's list
    Split split;
    Mode mode;
    int64_t samples;
    const int64_t *rows; // by stream: what its samples are padded to, or 0 where they have one size
    Compiled compiled;
} Variant;

// Weights are divided into sets, by the replicas that train them together. All replicas train the ordinary set. Entry i
// of model.grouped makes set i + 1, of which each group of replicas trains its own copy.
enum { ORDINARY_SET = 0 };

// A parameter of the model, as this job treats it.
typedef struct Weight {
    const char *name;
    Shape shape;
    int64_t count;
    TensorRef start; // its values, or `start_copies` sets of them
    int64_t start_copies;
    LIST(int64_t) later_copies; // where `start` is a grouped weight's copy 0 in a checkpoint: the others' offsets
    bool decays;
    const UpdateRule *rule;
    int set;
    int copies;          // groups of replicas that train it apart
    ParameterUse use;    // over all the variants
    int home;            // the stage that updates and saves it; -1 where no stage reads it
    bool is_sliced;      // each replica has only a slice of it
    int64_t first_block; // among the blocks of all trained weights, by name and then by copy
} Weight;

static inline bool weight_is_trained(const Weight *weight) { return weight->use.gradient_stage[GRADIENT_DENSE] >= 0; }
// A trained weight lies in its set, unless its gradient is sparse: see orchestrator/train/sparse_tables.h.
static inline bool weight_is_in_set(const Weight *weight) {
    return weight_is_trained(weight) && !weight->use.is_sparse;
}
static inline bool weight_is_grouped(const Weight *weight) { return weight->set != ORDINARY_SET; }
static inline bool weight_is_cut(const Weight *weight) { return !cut_is_whole(weight->use.cut); }
// No rank has all of it.
static inline bool weight_is_divided(const Weight *weight) { return weight_is_cut(weight) || weight->is_sliced; }
// As users get it: a grouped weight has a first axis for its copies.
static inline Shape weight_whole_shape(const Weight *weight) {
    return weight_is_grouped(weight) ? shape_insert(weight->shape, 0, weight->copies) : weight->shape;
}
// A sparse gradient's squares come as one sum.
static inline int64_t weight_blocks(const Weight *weight) {
    return weight->use.is_sparse ? 1 : divide_up(weight->count, NORM_BLOCK);
}

// Where the weights come from. Training always opens with the starting ones, and a resume then loads its checkpoint.
typedef enum WeightsOrigin { WEIGHTS_OF_START, WEIGHTS_OF_RUN, WEIGHTS_OF_CHECKPOINT } WeightsOrigin;

typedef struct Blueprint {
    Arena arena;
    const Job *job; // with its batch settled
    Purpose purpose;
    bool is_forecast; // nothing will run, so the model's external data may be absent
    RankLayout layout;
    bool slices_weights; // parallel.shard_weights, with more than one replica
    bool *sliced;        // then each weight's is_sliced, for the compiler; otherwise NULL
    Model model;
    WeightsOrigin weights_origin;
    const char *weights_file;     // or a checkpoint's folder; NULL for the model's own weights
    uint64_t checkpoint_checksum; // of such a checkpoint, for the ranks to verify between them
    Dataset *data[SPLIT_COUNT];
    int64_t samples[SPLIT_COUNT];
    Measured measured;
    LossTerms terms;
    int64_t steps, steps_per_epoch;
    LaneTree tree;
    bool micro_shapes_result; // the model mixes its samples, so another batch.micro would train something else
    LIST(Variant *) variants;
    Buckets buckets[SPLIT_COUNT];
    const Variant **by_buckets[SPLIT_COUNT]; // for a full micro-batch, by combination
    Weight *weights;                         // by parameter
    int weight_count;
    int64_t norm_blocks;
    Warnings *warnings; // the caller's, and only while the blueprint is being opened
} Blueprint;

// Borrows the job, and adds to the warnings. Close the blueprint even after an error. Once it is open, only
// blueprint_free_graphs changes it, and a program that writes a weight which no stage holds: that lives in `start`.
Error *blueprint_open(Blueprint *blueprint, const Job *job, Purpose purpose, int ranks, Warnings *warnings);
// The same for training that is only planned.
Error *blueprint_open_forecast(Blueprint *blueprint, const Job *job, int ranks, Warnings *warnings);
// For exporting: only the model, the loss's terms and the list of weights, whose values are the caller's to choose. It
// reads no data and compiles nothing.
Error *blueprint_open_model(Blueprint *blueprint, const Job *job, Warnings *warnings);
void blueprint_close(Blueprint *blueprint);
// Gives the memory of the compiled graphs back to the system. No stage can be planned afterwards.
void blueprint_free_graphs(Blueprint *blueprint);

// Opens the job's model once more, with the blueprint's inputs, outputs and parameters. Close it even after an error.
Error *blueprint_reopen_model(const Blueprint *blueprint, Model *model);
// Bad input unless a model that was read from the job's file later has the same parameters.
Error *blueprint_check_weights(const Blueprint *blueprint, const Model *later);

// Whether TUTTI_VERIFY is set, which has the compiler check its graph after every pass.
static inline bool verification_is_on(void) { return getenv("TUTTI_VERIFY") != NULL; }

// The first variant, which the others take their placement from: a full micro-batch, for the blueprint's purpose.
static inline const Compiled *blueprint_main(const Blueprint *blueprint) {
    return &blueprint->variants.items[0]->compiled;
}
// The variant with the least room that is enough for that many samples of the split, and with the largest buckets.
const Variant *blueprint_variant(const Blueprint *blueprint, Split split, int64_t samples);
// Whether the job asks for an evaluation after that step. One also follows the last step, but a longer run would not
// have it.
bool blueprint_evaluates_after(const Blueprint *blueprint, int64_t step);

// A step's samples, sorted by size. Each thread needs its own.
typedef struct BatchOrder {
    int64_t epoch, first; // of the batch that it was last used for
    SizedSample *samples; // with room for as many again; NULL where the samples have one size
} BatchOrder;

// A run of samples: an optimizer step's, or all of the eval split.
typedef struct Batch {
    Split split;
    int64_t step;           // from 1; 0 for the eval split
    int64_t epoch;          // from 0
    int64_t first, samples; // positions in the epoch's order
    int64_t micro_batches;
    const BatchOrder *order; // see blueprint_sort_batch
} Batch;

typedef struct MicroBatch {
    const Variant *variant;
    int64_t first, samples; // a model of fixed batch size is padded beyond these
} MicroBatch;

// `step` counts from 1, and means nothing for the eval split.
Batch blueprint_batch(const Blueprint *blueprint, Split split, int64_t step);
BatchOrder batch_order_make(const Blueprint *blueprint, Arena *arena);
// Sorts a step's samples, if they differ in size. The batch then borrows the order. Do this before asking for its
// samples.
void blueprint_sort_batch(const Blueprint *blueprint, Batch *batch, BatchOrder *order);
// The sample at that position of the batch's epoch.
int64_t blueprint_sample_at(const Blueprint *blueprint, const Batch *batch, int64_t position);
MicroBatch blueprint_micro_batch(const Blueprint *blueprint, const Batch *batch, int64_t index);
// The smallest combination of buckets that holds the samples from that position on.
int blueprint_buckets_for(const Blueprint *blueprint, const Batch *batch, int64_t first, int64_t samples);
// The share of the batch's rows that are padding.
double blueprint_padding(const Blueprint *blueprint, const Batch *batch);
