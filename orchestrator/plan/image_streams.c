#include "orchestrator/plan/image_streams.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/data/axes.h"
#include "orchestrator/data/image_folder.h"
#include "orchestrator/output/run_folder.h"

static const char CLASSES_FILE[] = "classes.json", FILES_FILE[] = "predictions/files.txt";

static const char *key_of(Blueprint *blueprint, const StreamSpec *spec, const char *key) {
    return arena_format(&blueprint->arena, "data.streams.%s.%s", spec->name, key);
}

// Of one sample, with -1 for an open size. It has no axes where the model declares none.
static Shape declared_output(const Model *model, const char *name) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    Shape sample = {0};
    for (size_t i = 0; i < graph->n_output; i++) {
        const Onnx__TypeProto *type = graph->output[i]->type;
        const Onnx__TensorShapeProto *shape = type && type->tensor_type ? type->tensor_type->shape : NULL;
        if (strcmp(graph->output[i]->name, name) != 0 || !shape || shape->n_dim > MAX_RANK) continue;
        for (size_t axis = 1; axis < shape->n_dim; axis++) {
            int64_t size = shape->dim[axis]->dim_value;
            sample.dims[sample.rank++] = size > 0 ? size : -1;
        }
        break;
    }
    return sample;
}

// From the model's order of axes to an image's own.
static Shape channels_first(const StreamSpec *spec, Shape shape) {
    if (shape.rank != 3 || !axes_move(axes_of_stream(spec))) return shape;
    return SHAPE(shape.dims[2], shape.dims[0], shape.dims[1]);
}

static Shape input_shape(const Blueprint *blueprint, const StreamSpec *spec) {
    const ModelInput *input = &blueprint->model.inputs.items[model_input(&blueprint->model, spec->name)];
    return input->has_shape && input->shape.rank ? channels_first(spec, shape_remove(input->shape, 0)) : (Shape){0};
}

static bool is_input_of_pixels(const Blueprint *blueprint, const StreamSpec *spec) {
    return spec->image == IMAGE_PIXELS && model_input(&blueprint->model, spec->name) >= 0;
}

// A target is like the output that is scored against it. Where that has no fixed size, it has the input images'.
static void settle_target(const Blueprint *blueprint, StreamSpec *spec) {
    const Job *job = blueprint->job;
    Shape shape = {0};
    for (const LossSpec *term = job->loss.terms.items; term < job->loss.terms.items + job->loss.terms.count; term++) {
        if (!term->target || strcmp(term->target, spec->name) != 0) continue;
        shape = channels_first(spec, declared_output(&blueprint->model, scored_name(&blueprint->model, term)));
        spec->images.holds_labels = term->kind == LOSS_CROSS_ENTROPY;
        if (spec->images.holds_labels && shape.rank == 3) {
            bool has_classes_last = term->axis == -1 || term->axis == 3;
            shape = shape_remove(shape, has_classes_last ? 2 : 0);
        }
    }
    if (!shape.rank) shape = spec->images.holds_labels ? SHAPE(-1, -1) : SHAPE(-1, -1, -1);
    for (int i = 0; i < job->data.streams.count; i++) {
        if (!is_input_of_pixels(blueprint, &job->data.streams.items[i])) continue;
        Shape input = input_shape(blueprint, &job->data.streams.items[i]);
        if (shape.rank < 2 || input.rank < 2) continue;
        for (int back = 1; back <= 2; back++)
            if (shape.dims[shape.rank - back] < 0) shape.dims[shape.rank - back] = input.dims[input.rank - back];
    }
    spec->images.shape = shape;
}

static Error *settle_pixels(Blueprint *blueprint, StreamSpec *spec) {
    enum { LONGEST_SIDE = 1 << 14 };
    if (is_input_of_pixels(blueprint, spec))
        spec->images.shape = input_shape(blueprint, spec);
    else
        settle_target(blueprint, spec);
    Shape shape = spec->images.shape;
    bool fits = shape.rank < 3 || (shape.rank == 3 && (shape.dims[0] < 0 || shape.dims[0] == 1 || shape.dims[0] == 3));
    for (int i = 0; i < shape.rank; i++) fits &= shape.dims[i] && (shape.rank == 1 || shape.dims[i] <= LONGEST_SIDE);
    if (fits) return NULL;
    bool has_channels_last = shape.rank == 3 && (shape.dims[2] == 1 || shape.dims[2] == 3);
    return job_error(blueprint->job, key_of(blueprint, spec, "image"),
                     "an image is [channels, height, width], with 1 or 3 channels and sides of up to %d, but the model "
                     "needs %s%s",
                     LONGEST_SIDE, shape_text(shape).chars,
                     has_channels_last && !spec->transpose.count
                         ? "; to put the channels last, give the stream `transpose = [1, 2, 0];`"
                         : "");
}

// Leaves them empty where the run keeps none.
static Error *read_kept_classes(Blueprint *blueprint, StreamSpec *spec) {
    enum { MOST_BYTES = 256 << 20 };
    Arena *arena = &blueprint->arena;
    const char *path = path_join(arena, blueprint->job->output.dir, CLASSES_FILE);
    char *text;
    int64_t bytes;
    TRY(file_read_if_present(arena, path, MOST_BYTES, &text, &bytes));
    if (!text) return NULL;
    json_t *all = json_loadb(text, (size_t)bytes, 0, NULL), *names = json_object_get(all, spec->name), *name;
    bool is_sound = json_is_object(all) && (!names || json_is_array(names));
    size_t index;
    json_array_foreach(names, index, name) {
        is_sound &= json_is_string(name);
        if (is_sound) LIST_PUSH(arena, spec->images.classes, arena_format(arena, "%s", json_string_value(name)));
    }
    json_decref(all);
    return is_sound ? NULL : error_input("%s is damaged; remove it to take the classes from the train folder", path);
}

static Error *settle_classes(Blueprint *blueprint, StreamSpec *spec) {
    bool is_unread = blueprint->purpose == PURPOSE_PREDICT && model_input(&blueprint->model, spec->name) < 0;
    if (is_unread) return NULL;
    if (blueprint->purpose != PURPOSE_TRAIN && blueprint->job->output.dir) TRY(read_kept_classes(blueprint, spec));
    if (spec->images.classes.count || !spec->files[SPLIT_TRAIN]) return NULL;
    const char *key = key_of(blueprint, spec, "train");
    Strings *classes = &spec->images.classes;
    TRY(job_blame(blueprint->job, key, image_folder_classes(&blueprint->arena, spec->files[SPLIT_TRAIN], classes)));
    for (int i = 0; i < classes->count; i++) {
        json_t *name = json_string(classes->items[i]);
        if (!name)
            return job_error(blueprint->job, key, "the name of the class %s is not UTF-8; rename its folder",
                             classes->items[i]);
        json_decref(name);
    }
    return NULL;
}

Error *image_streams_settle(Blueprint *blueprint, Job *job) {
    int count = job->data.streams.count;
    // The list may still be that of the job as it was read, which is never written to.
    StreamSpec *streams = arena_copy(&blueprint->arena, job->data.streams.items, (size_t)count * sizeof *streams);
    job->data.streams.items = streams;
    job->data.streams.capacity = count;
    for (StreamSpec *spec = streams; spec < streams + count; spec++) {
        if (spec->image == IMAGE_PIXELS) TRY(settle_pixels(blueprint, spec));
        if (spec->image == IMAGE_CLASS) TRY(settle_classes(blueprint, spec));
    }
    return NULL;
}

// Frees the text.
static Error *write_in_run(const Job *job, const char *name, Text *text) {
    Arena arena = {0};
    Error *error = file_write_text(path_join(&arena, job->output.dir, name), text);
    arena_free(&arena);
    return error ? error : run_folder_claim(job->output.dir, name);
}

Error *image_streams_keep_classes(const Blueprint *blueprint) {
    const Job *job = blueprint->job;
    json_t *all = json_object();
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *spec = &job->data.streams.items[i];
        if (spec->image != IMAGE_CLASS) continue;
        json_t *names = json_array();
        for (int j = 0; j < spec->images.classes.count; j++)
            json_array_append_new(names, json_string(spec->images.classes.items[j]));
        json_object_set_new(all, spec->name, names);
    }
    char *dumped = json_object_size(all) ? json_dumps(all, JSON_INDENT(2)) : NULL;
    json_decref(all);
    if (!dumped) return NULL;
    Text text = {0};
    text_add(&text, "%s\n", dumped);
    free(dumped);
    return write_in_run(job, CLASSES_FILE, &text);
}

static void add_line(Text *text, const char *name) {
    for (const char *end = strchr(name, '\n'); end; end = strchr(name, '\n')) {
        text_add(text, "%.*s\\n", (int)(end - name), name);
        name = end + 1;
    }
    text_add(text, "%s\n", name);
}

Error *image_streams_list_files(const Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < job->data.streams.count; i++) {
        if (!is_input_of_pixels(blueprint, &job->data.streams.items[i])) continue;
        Text text = {0};
        for (int64_t sample = 0; sample < blueprint->samples[SPLIT_EVAL]; sample++)
            add_line(&text, dataset_image_name(blueprint->data[SPLIT_EVAL], i, sample));
        return write_in_run(job, FILES_FILE, &text);
    }
    return NULL;
}
