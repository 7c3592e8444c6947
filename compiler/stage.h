// compiler/stage.h: what the compiler hands over: one rank's programs, and where their data must lie.
#pragma once

#include "runtime/kernels/optimizer.h"
#include "runtime/program.h"

// A weight that is both looked up and used otherwise has two gradients, which are summed apart over the whole step.
// Any other weight has only the first.
typedef enum GradientKind { GRADIENT_DENSE, GRADIENT_LOOKUP, GRADIENT_KIND_COUNT } GradientKind;

static inline int variable_slot(int parameter) { return SLOT_FIRST_NAMED + (1 + GRADIENT_KIND_COUNT) * parameter; }
static inline int gradient_slot(int parameter, GradientKind kind) { return variable_slot(parameter) + 1 + (int)kind; }
static inline int parameter_of_slot(int slot) { return (slot - SLOT_FIRST_NAMED) / (1 + GRADIENT_KIND_COUNT); }
static inline GradientKind gradient_kind_of_slot(int slot) {
    return (GradientKind)(slot - gradient_slot(parameter_of_slot(slot), 0));
}

// What an evaluation finds for a term of the loss. An ITEM is an element, or a label, that the term scores. Those of
// SCORE_ITEMS and the next four are sums over each sample's items.
typedef enum ScoreKind {
    SCORE_ITEMS,          // their weights; or, for classes, 1 for each that counts
    SCORE_HITS,           // 1 where the first largest logit is the label's
    SCORE_TOP5_HITS,      // 1 where it is among the first five
    SCORE_ABSOLUTE_ERROR, // times the weight
    SCORE_SQUARED_ERROR,  // likewise
    // These have a pair of floats for each item. The first is its label, or -1 if it does not count.
    SCORE_PREDICTIONS, // with the predicted class
    SCORE_MARGINS,     // with the logit of class 1 less that of class 0
    SCORE_KIND_COUNT
} ScoreKind;

static inline int score_index(int term, ScoreKind kind) { return term * SCORE_KIND_COUNT + (int)kind; }

typedef enum ResultKind {
    RESULT_LOSS,  // summed over each sample; one number where the model computes its own
    RESULT_SCORE, // its index is a score_index
    RESULT_OUTPUT,
    RESULT_ANCHOR,
    // The two halves of a table's sparse gradient, for each of its lookups.
    RESULT_ROW_NUMBERS,
    RESULT_ROW_GRADIENTS,
    RESULT_STATISTIC, // left untouched where its node did not run
} ResultKind;

// A row-major tensor that each micro-batch leaves in SLOT_RESULTS of one stage.
typedef struct Result {
    ResultKind kind;
    int index;  // of the loss's term, the output, the anchor, or the parameter
    int lookup; // the table's lookups count from 0, in the order in which their gradients are added
    DType dtype, declared;
    float momentum;
    int stage;
    Shape shape;
    int64_t offset;
} Result;

typedef enum Direction { TOWARD_LOSS, TOWARD_INPUT, DIRECTION_COUNT } Direction;

typedef LIST(int) Indices;

typedef struct StageOptions {
    int stage, shard;
    bool several_in_flight; // micro-batches, each of which then needs a frame of its own
    bool defer_weight_gradients, recompute, in_place, outline, shortcuts;
    bool verify;
    int64_t rematerialise_from; // elements of a cheap tensor that is computed again instead of kept; 0 keeps all
    // Logits are made in blocks of about that many, but of no fewer rows. With 0 rows they are made whole.
    int64_t block_logits, fewest_block_rows;
    const bool *sliced; // by parameter, or NULL: whether each of the replicas has only a slice of it
    int replicas;
    // By phase, or NULL: the gradients' slots in the order of another program, which other replicas may be running.
    const Indices *scatter_order;
} StageOptions;

// The most elements that a replica has of a sliced weight.
static inline int64_t longest_slice(int64_t elements, int replicas) {
    return min64(divide_up(divide_up(elements, NORM_BLOCK), replicas) * NORM_BLOCK, elements);
}

typedef struct Traffic {
    int64_t bytes, messages;
} Traffic;

// A gradient that its kernel can write straight into the stack of partial sums, where nothing is to be added to it.
// The owner binds `slot` for each micro-batch: to that place, or else to `fallback`.
typedef struct Shortcut {
    int slot, gradient_slot;
    Address fallback;
} Shortcut;

typedef struct Stage {
    Executable executable; // its arena holds all of this but the graph
    Program programs[PHASE_COUNT];
    struct Graph *graph; // that the programs were lowered from; they run without it
    Arena graph_arena;
    int64_t compiling_bytes; // the most that the graph and its passes took
    int64_t frame_bytes, scratch_bytes, stream_bytes, result_bytes;
    int64_t *stream_offsets; // by stream; -1 for one that this stage does not read
    int64_t inbox_bytes[DIRECTION_COUNT], outbox_bytes[DIRECTION_COUNT];
    LIST(Shortcut) shortcuts;
    Indices fetches[PHASE_COUNT], scatters[PHASE_COUNT]; // in their order: of sliced weights, and of gradients' slots
    Traffic shard_traffic[PHASE_COUNT];                  // that it sends to other shards
    Traffic slice_traffic[PHASE_COUNT];                  // the whole sizes of those fetches and scatters
    double flops[PHASE_COUNT], seconds[PHASE_COUNT];     // the time is a rough estimate, for comparing stages
} Stage;

static inline void stage_free_graph(Stage *stage) {
    stage->graph = NULL;
    arena_free(&stage->graph_arena);
}

static inline void stage_free(Stage *stage) {
    stage_free_graph(stage);
    arena_free(&stage->executable.arena);
}
