#include "orchestrator/plan/blueprint.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <malloc.h>
#include <string.h>

#include "compiler/onnx/diagnosis.h"
#include "compiler/onnx/tensor_names.h"
#include "orchestrator/plan/drawn_weights.h"
#include "orchestrator/plan/image_streams.h"
#include "orchestrator/plan/kept_outputs.h"
#include "orchestrator/plan/micro_size.h"
#include "orchestrator/plan/objective_check.h"
#include "orchestrator/plan/pitfalls.h"
#include "orchestrator/plan/progress_check.h"
#include "orchestrator/plan/streams.h"
#include "orchestrator/plan/variants.h"
#include "orchestrator/plan/weights.h"

// Bad input unless the name, or with `is_pattern` the pattern, fits one of the model's tensors.
static Error *check_tensor_name(const Blueprint *blueprint, const char *key, const char *name, bool is_pattern) {
    Arena arena = {0};
    Strings names = model_tensor_names(&blueprint->model, &arena, is_pattern);
    bool found = false;
    for (int i = 0; i < names.count && !found; i++)
        found = is_pattern ? !fnmatch(name, names.items[i], 0) : !strcmp(name, names.items[i]);
    Nearest nearest = {name};
    for (int i = 0; i < names.count && !found; i++) nearest_offer(&nearest, names.items[i]);
    arena_free(&arena);
    if (found) return NULL;
    return job_error(blueprint->job, key, "the model, whose first output is \"%s\", has no tensor \"%s\"%s",
                     blueprint->model.outputs.items[0], name, nearest_hint(&nearest).chars);
}

static Error *check_tensor_names(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < job->model.stop_gradient.count; i++)
        TRY(check_tensor_name(blueprint, "model.stop_gradient", job->model.stop_gradient.items[i], true));
    for (int i = 0; i < job->loss.terms.count; i++) {
        const LossSpec *term = &job->loss.terms.items[i];
        if (term->output)
            TRY(check_tensor_name(blueprint, loss_key(&blueprint->arena, term, "output"), term->output, false));
    }
    return NULL;
}

// Predicting needs no stream that only the loss reads, unless it helps decide which of the train files' samples are
// held out.
static const bool *streams_to_skip(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    bool *skipped = ARENA_NEW(&blueprint->arena, bool, job->data.streams.count), has_eval_files = false;
    for (int i = 0; i < job->data.streams.count; i++)
        has_eval_files |= stream_has_samples(&job->data.streams.items[i], SPLIT_EVAL);
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        bool holds_out = !has_eval_files && stream_has_samples(stream, SPLIT_TRAIN);
        skipped[i] = model_input(&blueprint->model, stream->name) < 0 && !holds_out;
    }
    for (int i = 0; i < job->data.streams.count; i++) {
        int like = job_stream(job, job->data.streams.items[i].like);
        if (like >= 0 && !skipped[i]) skipped[like] = false;
    }
    return skipped;
}

static Error *open_data(Blueprint *blueprint, const bool *unread) {
    const Job *job = blueprint->job;
    bool trains = blueprint->purpose == PURPOSE_TRAIN, predicts = blueprint->purpose == PURPOSE_PREDICT;
    if (!trains && !dataset_has_split(job, SPLIT_EVAL))
        return job_error(job, "data.streams",
                         "there is nothing to %s: give each stream an `eval` file, or set data.eval_fraction",
                         predicts ? "predict" : "evaluate");
    for (Split split = trains ? SPLIT_TRAIN : SPLIT_EVAL; split < SPLIT_COUNT; split++) {
        if (split == SPLIT_EVAL && !dataset_has_split(job, split)) break;
        TRY(dataset_open(job, split, unread, &blueprint->data[split]));
        blueprint->samples[split] = dataset_samples(blueprint->data[split]);
        if (!blueprint->samples[split])
            return job_error(job, "data.streams", "the %s files hold no sample", split_name(split));
    }
    return NULL;
}

static Error *count_steps(Blueprint *blueprint) {
    enum { MOST_MICRO_BATCHES = 1 << 20 }; // each has its entries in the timetable and the step's totals
    const Job *job = blueprint->job;
    int64_t samples = blueprint->samples[SPLIT_TRAIN], global = job->batch.global;
    blueprint->tree = (LaneTree){global / job->batch.micro, job->batch.lanes};
    if (blueprint->purpose != PURPOSE_TRAIN) return NULL;
    if (blueprint->tree.micro_batches > MOST_MICRO_BATCHES)
        return job_error(job, "batch.global",
                         "%" PRId64 " makes %" PRId64
                         " micro-batches in a step, and the most is %d; lower it, or raise batch.micro",
                         global, blueprint->tree.micro_batches, MOST_MICRO_BATCHES);
    blueprint->steps_per_epoch = job->data.drop_last ? samples / global : divide_up(samples, global);
    if (!blueprint->steps_per_epoch)
        return job_error(job, "batch.global",
                         "is %" PRId64 ", but there are only %" PRId64
                         " samples to train on; lower it, or set data.drop_last = false",
                         global, samples);
    blueprint->steps = job->train.steps;
    if (!job->train.steps && __builtin_mul_overflow(job->train.epochs, blueprint->steps_per_epoch, &blueprint->steps))
        return job_error(job, "train.epochs", "%" PRId64 " epochs have too many steps to count", job->train.epochs);
    return NULL;
}

static Error *open_model(Blueprint *blueprint, const Job *job) {
    TRY(job_blame(job, "model.file", model_open_without_data(job->model.file, &blueprint->model)));
    for (int i = 0; i < job->data.streams.count; i++)
        TRY(error_wrap(model_override_default(&blueprint->model, job->data.streams.items[i].name), "%s",
                       job->model.file));
    return error_wrap(model_check_no_cache(&blueprint->model), "%s", job->model.file);
}

static void free_variants(Blueprint *blueprint) {
    for (int i = 0; i < blueprint->variants.count; i++) compiled_free(&blueprint->variants.items[i]->compiled);
    blueprint->variants.count = 0;
}

// Only a compiled model tells whether it wants a larger micro-batch. `settled` is the blueprint's job.
static Error *compile_with_best_micro(Blueprint *blueprint, Job *settled, const bool *trainable) {
    TRY(count_steps(blueprint));
    TRY(compile_variants(blueprint, trainable));
    const int64_t micro = micro_size_choose(blueprint);
    if (micro == settled->batch.micro) return NULL;
    job_change_micro(settled, micro);
    free_variants(blueprint);
    TRY(count_steps(blueprint));
    return compile_variants(blueprint, trainable);
}

static Error *plan_job(Blueprint *blueprint, const Job *as_read, int ranks) {
    TRY(open_model(blueprint, as_read));
    Job *settled = ARENA_NEW(&blueprint->arena, Job, 1);
    TRY(job_settle_batch(as_read, blueprint->model.fixed_batch, settled));
    const Job *job = blueprint->job = settled;
    const bool *trainable = NULL;
    blueprint->terms = loss_terms_of(&blueprint->arena, job);
    TRY(job_count_replicas(job, ranks, &blueprint->layout.replicas));
    blueprint->slices_weights = job->parallel.shard_weights && blueprint->layout.replicas > 1;
    TRY(kept_outputs_check(blueprint));
    TRY(check_tensor_names(blueprint));
    TRY(weights_describe(blueprint, &trainable));
    TRY(kept_outputs_narrow(blueprint, settled));
    TRY(streams_check_names(blueprint));
    TRY(check_absent_data(blueprint));
    TRY(image_streams_settle(blueprint, settled));
    const bool *unread = blueprint->purpose == PURPOSE_PREDICT ? streams_to_skip(blueprint) : NULL;
    TRY(measured_find_categories(blueprint, settled, unread));
    TRY(open_data(blueprint, unread));
    TRY(compile_with_best_micro(blueprint, settled, trainable));
    TRY(measured_normalize(blueprint, unread));
    TRY(progress_check(blueprint));
    blueprint->micro_shapes_result = objective_check(blueprint);
    if (blueprint->purpose == PURPOSE_TRAIN)
        TRY(job_check_lanes(job, ranks, blueprint->micro_shapes_result, blueprint->warnings));
    TRY(weights_settle(blueprint));
    return pitfalls_warn(blueprint);
}

static Error *open_blueprint(Blueprint *blueprint, int ranks) {
    blueprint->layout.stages = (int)blueprint->job->parallel.stages;
    blueprint->layout.shards = (int)blueprint->job->parallel.shards;
    Error *error = plan_job(blueprint, blueprint->job, ranks);
    blueprint->warnings = NULL;
    return error;
}

Error *blueprint_open(Blueprint *blueprint, const Job *job, Purpose purpose, int ranks, Warnings *warnings) {
    *blueprint = (Blueprint){.job = job, .purpose = purpose, .warnings = warnings};
    return open_blueprint(blueprint, ranks);
}

Error *blueprint_open_forecast(Blueprint *blueprint, const Job *job, int ranks, Warnings *warnings) {
    *blueprint = (Blueprint){.job = job, .purpose = PURPOSE_TRAIN, .is_forecast = true, .warnings = warnings};
    return open_blueprint(blueprint, ranks);
}

Error *blueprint_open_model(Blueprint *blueprint, const Job *job, Warnings *warnings) {
    *blueprint = (Blueprint){.job = job, .purpose = PURPOSE_EXPORT, .warnings = warnings};
    TRY(open_model(blueprint, job));
    blueprint->terms = loss_terms_of(&blueprint->arena, job);
    TRY(kept_outputs_check(blueprint));
    return weights_describe(blueprint, &(const bool *){NULL});
}

Error *blueprint_check_weights(const Blueprint *blueprint, const Model *later) {
    bool is_same = later->parameters.count == blueprint->weight_count;
    for (int i = 0; i < blueprint->weight_count && is_same; i++) {
        const Parameter *parameter = &later->parameters.items[i];
        const Weight *weight = &blueprint->weights[i];
        is_same = !strcmp(parameter->name, weight->name) && shape_equal(parameter->value.shape, weight->shape);
    }
    return is_same ? NULL : job_error(blueprint->job, "model.file", "the model has changed since the run was opened");
}

Error *blueprint_reopen_model(const Blueprint *blueprint, Model *model) {
    Warnings known = {0}; // the run has given them already
    Job job = *blueprint->job;
    Blueprint again = {.job = &job, .purpose = PURPOSE_PREDICT, .terms = blueprint->terms, .warnings = &known};
    Error *error = open_model(&again, &job);
    if (!error) weights_list(&again);
    job.data.streams.count = 0; // so that no input stays for the data's sake
    if (!error) error = kept_outputs_narrow(&again, &job);
    *model = again.model;
    warnings_free(&known);
    arena_free(&again.arena);
    return error ? error : blueprint_check_weights(blueprint, model);
}

void blueprint_free_graphs(Blueprint *blueprint) {
    for (int i = 0; i < blueprint->variants.count; i++) compiled_free_graph(&blueprint->variants.items[i]->compiled);
    malloc_trim(0); // the heap would keep the pages, and tensors do not come from the heap
}

void blueprint_close(Blueprint *blueprint) {
    free_variants(blueprint);
    for (Split split = 0; split < SPLIT_COUNT; split++) dataset_close(blueprint->data[split]);
    measured_free(&blueprint->measured);
    model_close(&blueprint->model);
    arena_free(&blueprint->arena);
}
