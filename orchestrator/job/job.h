// orchestrator/job/job.h: the job file, read and checked.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "base/text.h"
#include "base/warnings.h"
#include "compiler/request.h"
#include "orchestrator/job/feed.h"
#include "runtime/device.h"
#include "runtime/kernels/optimizer.h"

typedef enum FillKind { FILL_NONE, FILL_NUMBER, FILL_POSITIONS, FILL_MASK } FillKind;
typedef enum MissingKind { MISSING_REFUSED, MISSING_NUMBER, MISSING_SKIP } MissingKind;
typedef enum ImagePart { IMAGE_NONE, IMAGE_PIXELS, IMAGE_CLASS } ImagePart;

typedef struct StreamSpec {
    const char *name;
    const char *files[SPLIT_COUNT]; // a path or a pattern; NULL where absent
    Strings keys;
    const char *key;  // the first of those, or NULL
    bool stacks_keys; // they were given as a list, if only of one
    Strings columns;
    Numbers transpose;    // none, or for each axis of the sample, the stored axis that it is
    Numbers scale, shift; // none, one, or one for each entry of the sample's first axis
    int64_t offset;
    int64_t window; // above 0 for raw tokens of `token_dtype`
    DType token_dtype;
    FillKind fill;
    double fill_number;
    Numbers steps;
    bool whole, normalize, categories;
    MissingKind missing;
    double missing_number;
    const char *lengths, *like;
    double pad;
    ImagePart image;
    struct {
        bool flip;
        int64_t pad;
        Numbers crop;
    } augment;
    struct {               // no keys: the blueprint takes them from the model and the run
        Shape shape;       // of a sample before `transpose`, with -1 for an open size; or no axes
        bool holds_labels; // its pixels are classes
        Strings classes;   // by number; where there are none, each folder has its own
    } images;
    bool is_implicit;                      // no key: tutti has added it, as the mask of a target's padding
    const struct Categories *vocabularies; // no key: for `categories`, once a blueprint has found them
    const Feed *feeds[SPLIT_COUNT];        // in place of `files`
} StreamSpec;

static inline bool stream_augments(const StreamSpec *stream) {
    return stream->augment.flip || stream->augment.pad || stream->augment.crop.count;
}

// A `whole` stream goes with any samples, and has none of its own.
static inline bool stream_has_samples(const StreamSpec *stream, Split split) {
    return !stream->whole && (stream->files[split] || stream->feeds[split]);
}

// Whether its samples differ in their number of rows.
static inline bool stream_is_ragged(const StreamSpec *stream) { return stream->lengths || stream->like; }

typedef struct GroupedSpec {
    const char *name; // a pattern
    int64_t size, stride;
} GroupedSpec;

typedef enum BatchNormMode { BATCHNORM_AS_EXPORTED, BATCHNORM_FROZEN } BatchNormMode;
typedef enum InitKind { INIT_NORMAL, INIT_UNIFORM, INIT_CONSTANT } InitKind;

typedef struct InitSpec {
    Strings weights; // patterns
    InitKind kind;
    double scale;
} InitSpec;

typedef enum AnchorKind { ANCHOR_ALL, ANCHOR_FINAL, ANCHOR_EVERY, ANCHOR_SUM } AnchorKind;

typedef struct AnchorSpec {
    const char *name;
    AnchorKind kind;
    int64_t every;
} AnchorSpec;

// How some weights are updated: by the keys of `optimizer` itself, or by those of one of its groups.
typedef struct UpdateRule {
    OptimizerKind kind;
    double lr, weight_decay, momentum, beta1, beta2, eps, alpha;
    bool nesterov;
    Strings weights; // a group's patterns
} UpdateRule;

enum { MOST_LOSS_TERMS = 64, LONGEST_TERM_NAME = 100 };

typedef enum RateKind { RATE_CONSTANT, RATE_LINEAR, RATE_COSINE, RATE_WSD, RATE_EXPONENTIAL, RATE_PLATEAU } RateKind;
typedef enum Schedule { SCHEDULE_1F1B, SCHEDULE_GPIPE, SCHEDULE_ZERO_BUBBLE, SCHEDULE_SEQUENTIAL } Schedule;
typedef enum Precision { PRECISION_FP32, PRECISION_BF16 } Precision;

// Fields are named as the keys are. Defaults are filled in, except those marked "0: ...", which depend on the model,
// the data or the launch. Paths can be opened from the working directory. Once it is read, a job is never written to.
typedef struct Job {
    Arena arena;
    const char *path;
    struct JobOrigins *origins;
    bool resumes;             // no key: set for training that goes on from, or repeats, the run in output.dir
    bool skips_saved_weights; // set by a run that predicts while it trains, and has newer ones
    struct {
        const char *file, *weights;
        Strings frozen, trainable, stop_gradient, outputs;
        BatchNormMode batchnorm;
        LIST(InitSpec) init;
        bool ignore_detach;
        int64_t rules;
        LIST(GroupedSpec) grouped;
    } model;
    struct {
        LIST(StreamSpec) streams;
        bool shuffle, drop_last;
        double eval_fraction;
        Numbers buckets;
    } data;
    struct {
        LossSpec plain;       // the keys of `loss` itself
        LIST(LossSpec) terms; // all that there are: where the job lists none, a copy of `plain`
    } loss;
    struct {
        UpdateRule base; // the keys of `optimizer` itself
        LIST(UpdateRule) groups;
        double clip_norm; // 0: no clipping
        double ema;       // 0: no average is kept
        Strings no_decay;
        struct {
            RateKind kind;
            int64_t warmup;
            int64_t steps; // 0: the run's
            double min_lr, factor;
            int64_t decay, patience;
        } schedule;
    } optimizer;
    struct {
        int64_t global;
        int64_t micro, lanes; // 0: see job_settle_batch
        // These are no keys.
        int64_t kept_micro; // that of the run which the job resumes, evaluates or predicts with, or 0
        bool is_fixed;      // the model's own batch size decided `micro`
        bool is_usual;      // nothing decided it, and it has the usual size
    } batch;
    struct {
        int64_t steps, epochs; // one of them is 0
        int64_t seed;
        Precision precision;
        int64_t eval_every; // 0: at each epoch's end
        Strings metrics;
        const char *best; // NULL: eval_loss
        int64_t patience; // 0: no early end
    } train;
    struct {
        int64_t stages;
        int64_t replicas, threads; // 0: from the launch
        Schedule schedule;
        DeviceKind device;
        LIST(PlacementRule) placement;
        int64_t shards;
        bool shard_optimizer, shard_weights, recompute;
        double timeout;
    } parallel;
    struct {
        bool inplace, outline;
    } compiler;
    LIST(AnchorSpec) anchors;
    struct {
        const char *dir;
        bool tensorboard, profile;
        int64_t checkpoint_every; // 0: by the clock
        int64_t keep_checkpoints;
        Strings ignore_warnings;
    } output;
} Job;

// What the job is opened for. Predicting needs no loss, and exporting no data; only training needs an optimizer and a
// length.
typedef enum Purpose { PURPOSE_TRAIN, PURPOSE_EVAL, PURPOSE_PREDICT, PURPOSE_EXPORT } Purpose;

// Reads the file, applies each "KEY=VALUE" of `overrides`, and makes every check that needs the job alone.
Error *job_read(const char *path, const char *const *overrides, int override_count, Purpose purpose, const Job **job);
// The same, for a program that gives some streams their samples itself. The job borrows the feeds.
Error *job_read_fed(const char *path, const Strings *overrides, const Feeds *feeds, Purpose purpose, const Job **job);
void job_free(const Job *job);

// Makes a copy of the job whose batch keys are all filled in and checked. `fixed_batch` is the model's own batch size,
// or 0. The copy shares the job's memory, and is not to be freed.
Error *job_settle_batch(const Job *job, int64_t fixed_batch, Job *settled);
// For a settled job: the largest batch.micro up to `most` that tutti might choose.
int64_t job_micro_up_to(const Job *job, int64_t most);
// Gives a settled job another batch.micro from job_micro_up_to.
void job_change_micro(Job *job, int64_t micro);
// The replicas that `ranks` make, checked against parallel.stages and parallel.replicas.
Error *job_count_replicas(const Job *job, int ranks, int *replicas);
// Training needs a lane for each replica. Only with a large batch.micro, such as tutti may choose, can some
// go without, under a warning. With `keep_micro`, a refusal does not advise another batch.micro.
Error *job_check_lanes(const Job *job, int ranks, bool keep_micro, Warnings *warnings);
// The word that a key with choices has, such as "adamw" for "optimizer.kind". The key must exist, outside any list.
const char *job_choice(const Job *job, const char *key);
// Whether output.ignore_warnings lists the kind.
bool job_ignores(const Job *job, WarningKind kind);
// The word for a kind of loss, such as "mse".
const char *loss_kind_name(LossKind kind);
// The dotted name of a term's key: "loss.target", or "loss.terms.NAME.target".
const char *loss_key(Arena *arena, const LossSpec *term, const char *key);
// The index of the stream with that name, or -1. The name may be NULL.
int job_stream(const Job *job, const char *name);
// Whether a term of the loss has that stream as its target; and as its target, its weights or its mask.
bool job_has_target(const Job *job, const char *stream);
bool job_loss_reads(const Job *job, const char *stream);

// Bad input that is the fault of one key: "FILE:LINE: KEY: message", or "--set KEY: message" for an override.
// Entries of lists go by name or index: "data.streams.x.train", "anchors.0.name".
Error *job_error(const Job *job, const char *key, const char *format, ...) PRINTF_LIKE(3, 4)
    __attribute__((returns_nonnull));
// Gives an error from elsewhere that same prefix. NULL passes through.
Error *job_blame(const Job *job, const char *key, Error *error);

// The job as resolved, with absolute paths and without what came from the launch. Reading it gives an equal job.
void job_write(const Job *job, Text *text);
// Every key with its default and meaning, for --help or, as Markdown tables, for the manual.
void job_describe_keys(bool markdown, Text *text);
