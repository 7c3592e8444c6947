#include "orchestrator/plan/variants.h"

#include <float.h>
#include <inttypes.h>

#include "orchestrator/job/metric_names.h"
#include "orchestrator/plan/streams.h"

// Anchors on weights are gathered after the step, and the compiler never hears of them.
static const char **graph_anchors(Blueprint *blueprint) {
    const char **names = ARENA_NEW(&blueprint->arena, const char *, blueprint->job->anchors.count);
    for (int i = 0; i < blueprint->job->anchors.count; i++) {
        bool gradient;
        const char *name = blueprint->job->anchors.items[i].name;
        if (model_parameter(&blueprint->model, anchor_subject(name, &gradient)) < 0) names[i] = name;
    }
    return names;
}

// Whether nothing happens to the rows that a step does not read. An average moves them, and an anchor wants them.
static bool can_skip_rows(const Job *job, const Weight *weight) {
    const UpdateRule *rule = weight->rule;
    bool keeps_still = rule->kind == OPTIMIZER_SGD ? rule->momentum == 0
                                                   : rule->kind == OPTIMIZER_ADAGRAD && (float)rule->eps >= FLT_MIN;
    if (!keeps_still || (weight->decays && rule->weight_decay != 0) || weight_is_grouped(weight) ||
        job->optimizer.ema > 0)
        return false;
    for (int i = 0; i < job->anchors.count; i++) {
        bool of_gradient;
        if (!strcmp(anchor_subject(job->anchors.items[i].name, &of_gradient), weight->name) && of_gradient)
            return false;
    }
    return true;
}

// The first variant decides, and the others follow it. Every replica holds all of a sparse table, so a job that divides
// its weights has none.
static const bool *sparse_candidates(Blueprint *blueprint) {
    if (blueprint->layout.shards > 1 || blueprint->slices_weights) return NULL;
    bool *may_be_sparse = ARENA_NEW(&blueprint->arena, bool, blueprint->weight_count);
    for (int i = 0; i < blueprint->weight_count; i++)
        may_be_sparse[i] = blueprint->variants.count ? blueprint_main(blueprint)->parameters[i].is_sparse
                                                     : can_skip_rows(blueprint->job, &blueprint->weights[i]);
    return may_be_sparse;
}

// Each group of replicas has a copy of its own.
static const bool *grouped_weights(Blueprint *blueprint) {
    bool *grouped = ARENA_NEW(&blueprint->arena, bool, blueprint->weight_count);
    for (int i = 0; i < blueprint->weight_count; i++) grouped[i] = weight_is_grouped(&blueprint->weights[i]);
    return grouped;
}

// With fewer columns, channels or rows, a cut costs more in messages than it saves.
static int64_t narrowest_cut(void) {
    enum { USUAL = 32 };
    const char *given = getenv("TUTTI_NARROWEST_CUT");
    return given ? strtol(given, NULL, 10) : USUAL;
}

static Mode mode_for(const Blueprint *blueprint, Split split) {
    if (split == SPLIT_TRAIN) return MODE_TRAIN;
    return blueprint->purpose == PURPOSE_PREDICT ? MODE_PREDICT : MODE_EVALUATE;
}

// By stream.
static int64_t *rows_of(Blueprint *blueprint, Split split, int combination) {
    const Buckets *buckets = &blueprint->buckets[split];
    int64_t *rows = ARENA_NEW(&blueprint->arena, int64_t, blueprint->job->data.streams.count);
    for (int i = 0; i < blueprint->job->data.streams.count; i++)
        if (buckets->axis_of_stream[i] >= 0) rows[i] = buckets_size(buckets, combination, buckets->axis_of_stream[i]);
    return rows;
}

static Error *blame_size(const Blueprint *blueprint, const Variant *variant, Error *error) {
    const Buckets *buckets = &blueprint->buckets[variant->split];
    for (int axis = buckets->axis_count - 1; axis >= 0; axis--) {
        int stream = buckets->axes[axis].stream;
        error = error_wrap(error, "with \"%s\" padded to %" PRId64 " rows (see data.buckets)",
                           blueprint->job->data.streams.items[stream].name, variant->rows[stream]);
    }
    return error;
}

// A split's first variant must be its largest, since the streams are bound to that.
static Error *add_variant(Blueprint *blueprint, Split split, int64_t samples, const int64_t *rows,
                          const bool *trainable) {
    const Variant *largest = blueprint_variant(blueprint, split, blueprint->job->batch.micro);
    const Job *job = blueprint->job;
    Variant *variant = ARENA_NEW(&blueprint->arena, Variant, 1);
    *variant = (Variant){.index = blueprint->variants.count,
                         .split = split,
                         .mode = mode_for(blueprint, split),
                         .samples = samples,
                         .rows = rows};
    GraphRequest request = {.mode = variant->mode,
                            .samples = samples,
                            .stream_count = job->data.streams.count,
                            .losses = job->loss.terms.items,
                            .loss_count = blueprint->terms.count,
                            .trainable = trainable,
                            .may_be_sparse = split == SPLIT_TRAIN ? sparse_candidates(blueprint) : NULL,
                            .micro_batches = blueprint->tree.micro_batches,
                            .stop_gradient = job->model.stop_gradient,
                            .anchors = graph_anchors(blueprint),
                            .anchor_count = split == SPLIT_TRAIN ? job->anchors.count : 0,
                            .bf16 = job->train.precision == PRECISION_BF16,
                            .verify = verification_is_on()};
    for (EvalMetric m = 0; m < EVAL_METRIC_COUNT; m++) request.metrics[m] = job_wants_metric(job, m);
    Placement placement = {.stages = blueprint->layout.stages,
                           .rules = job->parallel.placement.items,
                           .rule_count = job->parallel.placement.count,
                           .like = blueprint->variants.count ? blueprint_main(blueprint) : NULL,
                           .shards = blueprint->layout.shards,
                           .narrowest_cut = narrowest_cut(),
                           .stays_whole = grouped_weights(blueprint)};
    TRY(streams_shape(blueprint, split, samples, rows, &request.streams));
    LIST_PUSH(&blueprint->arena, blueprint->variants, variant);
    TRY(blame_size(blueprint, variant, compile_model(&blueprint->model, &request, &variant->compiled)));
    TRY(error_wrap(compile_place(&variant->compiled, &placement), "%s", job->path));
    TRY(streams_check_sizes(blueprint, variant, largest));
    return largest ? NULL : streams_bind(blueprint, variant);
}

// A padded sample is left out of the loss, which is enough unless samples affect each other.
static Error *check_padding(const Blueprint *blueprint, Split split, int64_t left) {
    const Variant *variant = blueprint_variant(blueprint, split, left);
    const Compiled *compiled = &variant->compiled;
    bool mixes = false;
    for (int i = 0; i < blueprint->terms.count; i++) mixes |= compiled->terms[i].is_one_number;
    for (int i = 0; i < compiled->results.count; i++) mixes |= compiled->results.items[i].kind == RESULT_STATISTIC;
    if (!mixes) return NULL;
    return job_error(
        blueprint->job, split == SPLIT_TRAIN ? "data.drop_last" : "data.streams",
        "the last micro-batch has %" PRId64 " samples, but the model's batch size is fixed at %" PRId64
        " and its samples affect each other, so it cannot be padded; export the model with a dynamic batch axis",
        left, blueprint->model.fixed_batch);
}

// Training may meet any combination of buckets, and an evaluation always meets the same ones.
static const bool *combinations_met(Blueprint *blueprint, Split split) {
    int count = buckets_count(&blueprint->buckets[split]);
    int64_t micro = blueprint->job->batch.micro;
    bool *is_met = ARENA_NEW(&blueprint->arena, bool, count);
    for (int i = 0; i < count; i++) is_met[i] = split == SPLIT_TRAIN || i == count - 1;
    if (split == SPLIT_TRAIN || count == 1) return is_met;
    Batch all = blueprint_batch(blueprint, split, 1);
    for (int64_t first = 0; first < all.samples; first += micro)
        is_met[blueprint_buckets_for(blueprint, &all, first, min64(micro, all.samples - first))] = true;
    return is_met;
}

// Only by comparing sizes can a prediction tell which outputs follow which axis. So each axis gets a variant that is
// smaller than the largest on that axis alone. That variant never runs.
static Error *add_probes(Blueprint *blueprint, const bool *trainable) {
    const Buckets *buckets = &blueprint->buckets[SPLIT_EVAL];
    for (int axis = 0; axis < buckets->axis_count; axis++) {
        int64_t *rows = rows_of(blueprint, SPLIT_EVAL, buckets_count(buckets) - 1),
                largest = rows[buckets->axes[axis].stream];
        if (buckets->axes[axis].is_fixed) continue;
        int count = buckets->axes[axis].buckets.count;
        int64_t other = count > 1 ? buckets->axes[axis].buckets.items[count - 2] : largest - 1;
        if (other < 2) continue;
        for (int i = 0; i < blueprint->job->data.streams.count; i++)
            if (buckets->axis_of_stream[i] == axis) rows[i] = other;
        TRY(add_variant(blueprint, SPLIT_EVAL, blueprint->job->batch.micro, rows, trainable));
    }
    return NULL;
}

// The short last micro-batch of an epoch has the longest samples of its step.
static Error *add_short_variant(Blueprint *blueprint, Split split, const bool *trainable) {
    int64_t samples = blueprint->samples[split], left = samples % blueprint->job->batch.micro;
    if (!left || (split == SPLIT_TRAIN && blueprint->job->data.drop_last)) return NULL;
    if (blueprint->model.fixed_batch) return check_padding(blueprint, split, left);
    int combination = buckets_count(&blueprint->buckets[split]) - 1;
    if (split == SPLIT_EVAL)
        combination = blueprint_buckets_for(blueprint, &(Batch){.split = split}, samples - left, left);
    return add_variant(blueprint, split, left, rows_of(blueprint, split, combination), trainable);
}

static Error *compile_split(Blueprint *blueprint, Split split, const bool *trainable) {
    TRY(buckets_choose(blueprint, split, &blueprint->buckets[split]));
    int count = buckets_count(&blueprint->buckets[split]);
    const bool *is_met = combinations_met(blueprint, split);
    blueprint->by_buckets[split] = ARENA_NEW(&blueprint->arena, const Variant *, count);
    for (int i = count - 1; i >= 0; i--) {
        if (!is_met[i]) continue;
        TRY(add_variant(blueprint, split, blueprint->job->batch.micro, rows_of(blueprint, split, i), trainable));
        blueprint->by_buckets[split][i] = blueprint->variants.items[blueprint->variants.count - 1];
    }
    return add_short_variant(blueprint, split, trainable);
}

Error *compile_variants(Blueprint *blueprint, const bool *trainable) {
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (blueprint->data[split]) TRY(compile_split(blueprint, split, trainable));
    return blueprint->purpose == PURPOSE_PREDICT ? add_probes(blueprint, trainable) : NULL;
}
