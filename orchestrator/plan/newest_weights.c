#include "orchestrator/plan/newest_weights.h"

#include <string.h>

#include "base/folder.h"
#include "orchestrator/job/origins.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/output/run_folder.h"
#include "orchestrator/plan/starting_weights.h"

static const char *in_run(Blueprint *blueprint, const char *name) {
    return path_join(&blueprint->arena, blueprint->job->output.dir, name);
}

static Error *read_job_weights(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    if (!job->model.weights) return NULL;
    return job_blame(job, "model.weights", starting_weights_read(blueprint, job->model.weights));
}

// The weight that a tensor of a checkpoint gives its values to, or NULL. A grouped weight has a tensor for each copy.
static Error *find_weight(Blueprint *blueprint, const char *prefix, const char *tensor, Weight **weight,
                          bool *is_later_copy) {
    *weight = NULL;
    if (!tensor || strncmp(tensor, prefix, strlen(prefix)) != 0) return NULL;
    char *name = arena_format(&blueprint->arena, "%s", tensor + strlen(prefix)), *copy = strrchr(name, '/');
    int index = model_parameter(&blueprint->model, name);
    *is_later_copy = false;
    if (index < 0 && copy) {
        *is_later_copy = strcmp(copy, "/0") != 0;
        *copy = '\0';
        index = model_parameter(&blueprint->model, name);
    }
    if (index < 0) return error_input("it has \"%s\", which the model lacks", tensor + strlen(prefix));
    *weight = &blueprint->weights[index];
    return NULL;
}

static bool has_shape(const json_t *dims, Shape shape) {
    bool is_equal = (int64_t)json_array_size(dims) == shape.rank;
    for (int i = 0; i < shape.rank; i++)
        is_equal &= json_integer_value(json_array_get(dims, (size_t)i)) == shape.dims[i];
    return is_equal;
}

static Error *point_at_tensors(Blueprint *blueprint, const json_t *manifest, const char *file, const char *prefix) {
    size_t index;
    const json_t *tensor;
    json_array_foreach(json_object_get(manifest, "tensors"), index, tensor) {
        Weight *weight;
        bool is_later_copy;
        TRY(find_weight(blueprint, prefix, json_string_value(json_object_get(tensor, "name")), &weight,
                        &is_later_copy));
        if (!weight) continue;
        if (!has_shape(json_object_get(tensor, "shape"), weight->shape))
            return error_input("its \"%s\" is not %s, as the model's is", weight->name,
                               shape_text(weight->shape).chars);
        int64_t offset = json_integer_value(json_object_get(tensor, "offset"));
        if (is_later_copy) {
            LIST_PUSH(&blueprint->arena, weight->later_copies, offset);
            continue;
        }
        weight->start = (TensorRef){.dtype = DTYPE_F32, .shape = weight->shape, .path = file, .offset = offset};
        weight->later_copies.count = 0;
        weight->start_copies = 1;
    }
    return NULL;
}

// A checkpoint holds only what training changes. The rest is as the run started.
static Error *read_checkpoint(Blueprint *blueprint, int64_t step) {
    const char *path = checkpoint_path(&blueprint->arena, in_run(blueprint, "checkpoints"), step, true);
    json_t *manifest;
    TensorFile tensors;
    bool too_new;
    TRY(read_job_weights(blueprint));
    Error *error = checkpoint_read_manifest(path, step, &manifest, &tensors, &too_new);
    const char *file = path_join(&blueprint->arena, path, CHECKPOINT_TENSORS);
    if (!error) error = point_at_tensors(blueprint, manifest, file, "weight/");
    if (!error) error = point_at_tensors(blueprint, manifest, file, "ema/"); // a weight's average comes before it
    json_decref(manifest);
    blueprint->weights_file = path;
    blueprint->weights_origin = WEIGHTS_OF_CHECKPOINT;
    blueprint->checkpoint_checksum = tensors.checksum;
    return error_wrap(error, "the run's newest weights are in %s", path);
}

// Whether model.weights names other weights than the run started from, such as its best.safetensors. Where the run's
// own have moved away, it is taken to name those.
static Error *names_other_weights(Blueprint *blueprint, bool *is_other) {
    const char *named = blueprint->job->model.weights;
    *is_other = false;
    if (!named) return NULL;
    const Job *trained = NULL;
    Error *error = job_read(in_run(blueprint, "job.cfg"), NULL, 0, PURPOSE_TRAIN, &trained);
    bool was_read = !error, is_there = true, is_same = false;
    if (error && error->status == STATUS_BAD_INPUT) { // as that of a program that fed its own samples is
        error_free(error);
        error = NULL;
    }
    const char *start = was_read ? trained->model.weights : NULL;
    if (start) error = path_look_up(start, &is_there);
    if (start && !error) error = paths_are_same(start, named, &is_same);
    job_free(trained);
    if (!was_read && !error) error = paths_are_same(in_run(blueprint, "best.safetensors"), named, is_other);
    if (was_read) *is_other = is_there && !is_same;
    return error;
}

static Error *read_starting_weights(Blueprint *blueprint) {
    bool has_begun;
    TRY(path_look_up(in_run(blueprint, "metrics.jsonl"), &has_begun));
    if (has_begun)
        warnings_add(blueprint->warnings, WARNING_OTHER_WEIGHTS,
                     "the run in %s has neither weights nor a checkpoint yet, so none of its training counts; go on "
                     "with --resume",
                     blueprint->job->output.dir);
    return read_job_weights(blueprint);
}

Error *newest_weights_read(Blueprint *blueprint) {
    const Job *job = blueprint->job;
    if (!job->output.dir || job->skips_saved_weights) return read_job_weights(blueprint);
    bool has_average;
    TRY(path_look_up(in_run(blueprint, "ema.safetensors"), &has_average));
    const char *saved = in_run(blueprint, has_average ? "ema.safetensors" : "weights.safetensors");
    Steps checkpoints;
    int64_t saved_step;
    bool is_saved, wants_other;
    TRY(path_look_up(saved, &is_saved));
    TRY(run_folder_saved_step(job->output.dir, &saved_step));
    TRY(checkpoint_steps(&blueprint->arena, in_run(blueprint, "checkpoints"), &checkpoints));
    TRY(names_other_weights(blueprint, &wants_other));
    bool checkpoint_is_newer = checkpoints.count && (!is_saved || checkpoints.items[0] > saved_step);
    if (wants_other && (!is_saved || checkpoint_is_newer)) return read_job_weights(blueprint);
    if (checkpoint_is_newer) return read_checkpoint(blueprint, checkpoints.items[0]);
    if (!is_saved) return read_starting_weights(blueprint);
    if (wants_other ||
        (job->model.weights && !checkpoints.count && setting_is_overridden(job_setting(job, "model.weights"))))
        warnings_add(blueprint->warnings, WARNING_OTHER_WEIGHTS,
                     "%s comes before model.weights; to use %s, set output.dir to a new folder too", saved,
                     job->model.weights);
    blueprint->weights_origin = WEIGHTS_OF_RUN;
    return starting_weights_read(blueprint, saved);
}
