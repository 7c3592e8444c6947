#include "orchestrator/plan/measured.h"

#include <string.h>
#include <xxhash.h>

#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/output/measured_files.h"
#include "orchestrator/plan/blueprint.h"

// Enough for `tutti plan`, which only needs values of a likely size.
enum { FORECAST_BYTES = 16 << 20 };

typedef struct KeptFile {
    const char *name, *key; // the file's, and the key of the streams that are in it
    json_t *contents;       // NULL where there is none to go by
} KeptFile;

static const char *path_of(Blueprint *blueprint, const char *name) {
    const char *folder = blueprint->job->output.dir;
    return path_join(&blueprint->arena, folder ? folder : ".", name);
}

// Resuming with no checkpoint starts afresh, perhaps on other data.
static Error *read_kept(Blueprint *blueprint, KeptFile *kept) {
    const Job *job = blueprint->job;
    if (!job->output.dir) return NULL;
    if (blueprint->purpose == PURPOSE_TRAIN) {
        Steps checkpoints = {0};
        if (job->resumes) TRY(checkpoint_steps(&blueprint->arena, path_of(blueprint, "checkpoints"), &checkpoints));
        if (!checkpoints.count) return NULL;
    }
    return measured_file_read(path_of(blueprint, kept->name), &kept->contents);
}

static Error *blame(Blueprint *blueprint, const StreamSpec *stream, const char *key, Error *error) {
    return job_blame(blueprint->job, arena_format(&blueprint->arena, "data.streams.%s.%s", stream->name, key), error);
}

static Error *unusable(Blueprint *blueprint, const StreamSpec *stream, const KeptFile *kept) {
    return blame(blueprint, stream, kept->key,
                 error_input("what %s has for \"%s\" is damaged, or does not fit the stream; give the stream the keys "
                             "that it was trained with, or remove that file to have the train files measured again",
                             path_of(blueprint, kept->name), stream->name));
}

static Error *require_train_files(Blueprint *blueprint, const StreamSpec *stream, const KeptFile *kept) {
    if (stream->files[SPLIT_TRAIN]) return NULL;
    return blame(blueprint, stream, kept->key,
                 error_input("needs the run's %s, or `train` files to measure", path_of(blueprint, kept->name)));
}

// Says why a job that does not train has looked at the train files.
static Error *explain_measuring(Blueprint *blueprint, const KeptFile *kept, Error *error) {
    if (blueprint->purpose == PURPOSE_TRAIN) return error;
    return error_wrap(error, "measuring the train files, for want of %s", path_of(blueprint, kept->name));
}

static Error *add_entry(Blueprint *blueprint, json_t *file, const StreamSpec *stream, json_t *entry) {
    if (!json_object_set_new(file, stream->name, entry)) return NULL;
    return blame(blueprint, stream, "name", error_input("must be UTF-8"));
}

static Error *find_categories(Blueprint *blueprint, StreamSpec *stream, const KeptFile *kept) {
    Categories *categories = categories_new(&blueprint->arena, stream);
    json_t *entry = json_object_get(kept->contents, stream->name);
    stream->vocabularies = categories;
    if (entry && !categories_from_json(entry, &blueprint->arena, categories)) return unusable(blueprint, stream, kept);
    if (!entry) {
        TRY(require_train_files(blueprint, stream, kept));
        Error *error = explain_measuring(blueprint, kept, categories_find(&blueprint->arena, stream, categories));
        TRY(blame(blueprint, stream, kept->key, error));
    }
    Error *error = blame(blueprint, stream, kept->key, categories_to_json(categories, &entry));
    return error_first(error, add_entry(blueprint, blueprint->measured.categories, stream, entry));
}

Error *measured_find_categories(Blueprint *blueprint, Job *job, const bool *skipped) {
    KeptFile kept = {CATEGORIES_FILE, "categories"};
    int count = job->data.streams.count;
    // The job that was read shares its streams with this one, and stays as it is.
    job->data.streams.items =
        arena_copy(&blueprint->arena, job->data.streams.items, (size_t)count * sizeof(StreamSpec));
    job->data.streams.capacity = count;
    Error *error = NULL;
    for (int i = 0; i < count && !error; i++) {
        if (!job->data.streams.items[i].categories || (skipped && skipped[i])) continue;
        if (!blueprint->measured.categories) {
            blueprint->measured.categories = json_object();
            error = read_kept(blueprint, &kept);
        }
        if (!error) error = find_categories(blueprint, &job->data.streams.items[i], &kept);
    }
    json_decref(kept.contents);
    return error;
}

typedef struct Normalizer {
    Blueprint *blueprint;
    const bool *skipped;
    KeptFile kept;
    Dataset *opened; // the training split, where the blueprint has none and it has had to be measured
} Normalizer;

static Error *open_training_split(Normalizer *normalizer) {
    const Job *job = normalizer->blueprint->job;
    bool *skipped = ARENA_NEW(&normalizer->blueprint->arena, bool, job->data.streams.count);
    for (int i = 0; i < job->data.streams.count; i++)
        skipped[i] = !job->data.streams.items[i].files[SPLIT_TRAIN] || (normalizer->skipped && normalizer->skipped[i]);
    return dataset_open(job, SPLIT_TRAIN, skipped, &normalizer->opened);
}

static Error *measure(Normalizer *normalizer, int stream, Shape sample, Normalization *normalization) {
    Blueprint *blueprint = normalizer->blueprint;
    if (!blueprint->data[SPLIT_TRAIN] && !normalizer->opened) TRY(open_training_split(normalizer));
    Dataset *dataset = normalizer->opened ? normalizer->opened : blueprint->data[SPLIT_TRAIN];
    return dataset_measure(dataset, stream, sample, blueprint->is_forecast ? FORECAST_BYTES : INT64_MAX,
                           &blueprint->arena, normalization);
}

static Error *normalize_stream(Normalizer *normalizer, int index) {
    Blueprint *blueprint = normalizer->blueprint;
    const KeptFile *kept = &normalizer->kept;
    const StreamSpec *stream = &blueprint->job->data.streams.items[index];
    const StreamUse *use = &blueprint_main(blueprint)->streams[index];
    if (use->dtype != DTYPE_F32 || use->limit)
        return blame(blueprint, stream, kept->key,
                     error_input("would give fractions, but \"%s\" must hold whole numbers; remove it", stream->name));
    Normalization *normalization = ARENA_NEW(&blueprint->arena, Normalization, 1);
    const json_t *entry = json_object_get(kept->contents, stream->name);
    if (entry && !normalization_from_json(entry, &blueprint->arena, normalization))
        return unusable(blueprint, stream, kept);
    if (!entry) {
        TRY(require_train_files(blueprint, stream, kept));
        TRY(explain_measuring(blueprint, kept, measure(normalizer, index, shape_remove(use->shape, 0), normalization)));
    }
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (blueprint->data[split]) TRY(dataset_normalize(blueprint->data[split], index, normalization));
    return add_entry(blueprint, blueprint->measured.normalization, stream, normalization_to_json(normalization));
}

Error *measured_normalize(Blueprint *blueprint, const bool *skipped) {
    const Job *job = blueprint->job;
    Normalizer normalizer = {blueprint, skipped, {NORMALIZATION_FILE, "normalize"}};
    Error *error = NULL;
    for (int i = 0; i < job->data.streams.count && !error; i++) {
        if (!job->data.streams.items[i].normalize || !blueprint_main(blueprint)->streams[i].used) continue;
        if (!blueprint->measured.normalization) {
            blueprint->measured.normalization = json_object();
            error = read_kept(blueprint, &normalizer.kept);
        }
        if (!error) error = normalize_stream(&normalizer, i);
    }
    json_decref(normalizer.kept.contents);
    dataset_close(normalizer.opened);
    return error;
}

Error *measured_read_normalization(Blueprint *blueprint, const StreamSpec *stream, Normalization *normalization) {
    KeptFile kept = {NORMALIZATION_FILE, "normalize"};
    Error *error = read_kept(blueprint, &kept);
    const json_t *entry = json_object_get(kept.contents, stream->name);
    if (!error && !entry)
        error = blame(blueprint, stream, kept.key,
                      error_input("its numbers are not in %s; `tutti train --resume` writes them there again",
                                  path_of(blueprint, kept.name)));
    if (!error && !normalization_from_json(entry, &blueprint->arena, normalization))
        error = unusable(blueprint, stream, &kept);
    json_decref(kept.contents);
    return error;
}

static int add_to_hash(const char *text, size_t bytes, void *state) { return XXH3_64bits_update(state, text, bytes); }

// Only the values count, and not the names above them: a column may be renamed.
uint64_t measured_hash(const json_t *file, const char *stream) {
    json_t *entry = json_object_get(file, stream), *value;
    if (!entry) return 0;
    XXH3_state_t *state = XXH3_createState();
    XXH3_64bits_reset(state);
    const char *name;
    json_object_foreach(entry, name, value)
        json_dump_callback(value, add_to_hash, state, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(17));
    uint64_t hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return hash;
}

Error *measured_write(const Measured *measured, const char *folder) {
    if (measured->categories) TRY(measured_file_write(folder, CATEGORIES_FILE, measured->categories));
    return measured->normalization ? measured_file_write(folder, NORMALIZATION_FILE, measured->normalization) : NULL;
}

void measured_free(Measured *measured) {
    json_decref(measured->categories);
    json_decref(measured->normalization);
}
