#include "orchestrator/output/checkpoint_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/folder.h"

const char CHECKPOINT_TENSORS[] = "tensors.bin", CHECKPOINT_WRITES[] = "weights_written";
static const char MANIFEST[] = "manifest.json";

char *checkpoint_path(Arena *arena, const char *folder, int64_t step, bool whole) {
    return path_join(arena, folder, arena_format(arena, "%sstep-%09" PRId64, whole ? "" : ".unfinished-", step));
}

static int newest_first(const void *a, const void *b) {
    return (*(const int64_t *)a < *(const int64_t *)b) - (*(const int64_t *)a > *(const int64_t *)b);
}

static Error *list_steps(Arena *arena, const char *folder, bool whole, Steps *steps) {
    Strings names;
    *steps = (Steps){0};
    TRY(folder_list(arena, folder, &names));
    for (int i = 0; i < names.count; i++) {
        const char *dash = strrchr(names.items[i], '-');
        int64_t step = dash ? strtoll(dash + 1, NULL, 10) : 0;
        if (step > 0 && !strcmp(names.items[i], checkpoint_path(arena, ".", step, whole)))
            LIST_PUSH(arena, *steps, step);
    }
    if (steps->count) qsort(steps->items, (size_t)steps->count, sizeof *steps->items, newest_first);
    return NULL;
}

Error *checkpoint_steps(Arena *arena, const char *folder, Steps *steps) {
    return list_steps(arena, folder, true, steps);
}

uint64_t checkpoint_checksum(const void *data, int64_t bytes, int64_t offset) {
    uint64_t sum = 0;
    for (int64_t at = 0; at < bytes; at += CHECKPOINT_BLOCK) {
        char padded[CHECKPOINT_BLOCK];
        const char *block = (const char *)data + at;
        if (bytes - at < CHECKPOINT_BLOCK) {
            memset(padded, 0, sizeof padded);
            block = memcpy(padded, block, (size_t)(bytes - at));
        }
        sum += XXH3_64bits_withSeed(block, CHECKPOINT_BLOCK, (uint64_t)(offset + at));
    }
    return sum;
}

static Error *remove_files(Arena *arena, const char *path) {
    TRY(file_remove(path_join(arena, path, CHECKPOINT_TENSORS)));
    TRY(file_remove(path_join(arena, path, MANIFEST)));
    TRY(file_remove(arena_format(arena, "%s/%s.part", path, MANIFEST)));
    return folder_remove_if_empty(path);
}

// It loses its name first, so that a crash in between leaves no checkpoint that is half there.
static Error *remove_checkpoint(Arena *arena, const char *folder, int64_t step) {
    const char *whole = checkpoint_path(arena, folder, step, true);
    const char *hidden = checkpoint_path(arena, folder, step, false);
    if (!rename(whole, hidden)) return remove_files(arena, hidden);
    // Somebody's own files in an earlier checkpoint of that step keep the hidden name taken.
    return errno == ENOTEMPTY || errno == EEXIST ? remove_files(arena, whole) : file_write_error(hidden);
}

static const char REPLACED[] = ".replaced-";

// Where a checkpoint waits while another of its step takes its name.
static const char *replaced_path(Arena *arena, const char *folder, int64_t step) {
    return path_join(arena, folder, arena_format(arena, "%s%s", REPLACED, checkpoint_path(arena, ".", step, true)));
}

static Error *settle_replacement(Arena *arena, const char *folder, const char *name) {
    const char *replaced = path_join(arena, folder, name), *whole = path_join(arena, folder, name + strlen(REPLACED));
    bool is_whole, has_successor;
    TRY(path_look_up(path_join(arena, replaced, CHECKPOINT_TENSORS), &is_whole));
    TRY(path_look_up(whole, &has_successor));
    return is_whole && !has_successor ? file_rename(replaced, whole) : remove_files(arena, replaced);
}

Error *checkpoints_settle_replacements(const char *folder) {
    Arena arena = {0};
    Strings names = {0};
    Error *error = folder_list(&arena, folder, &names);
    for (int i = 0; i < names.count && !error; i++)
        if (!strncmp(names.items[i], REPLACED, strlen(REPLACED)))
            error = settle_replacement(&arena, folder, names.items[i]);
    arena_free(&arena);
    return error;
}

static Error *remove_after(Arena *arena, const char *folder, int64_t step) {
    Steps unfinished, whole;
    TRY(checkpoints_settle_replacements(folder));
    TRY(list_steps(arena, folder, false, &unfinished));
    TRY(list_steps(arena, folder, true, &whole));
    for (int i = 0; i < unfinished.count; i++)
        TRY(remove_files(arena, checkpoint_path(arena, folder, unfinished.items[i], false)));
    for (int i = 0; i < whole.count; i++)
        if (whole.items[i] > step) TRY(remove_checkpoint(arena, folder, whole.items[i]));
    return NULL;
}

Error *checkpoints_remove_after(const char *folder, int64_t step) {
    Arena arena = {0};
    Error *error = remove_after(&arena, folder, step);
    arena_free(&arena);
    return error;
}

Error *checkpoints_prepare(const char *folder) {
    Arena arena = {0};
    const char *trial = checkpoint_path(&arena, folder, 0, false);
    Error *error = folder_create(trial);
    if (!error) error = folder_remove_if_empty(trial);
    arena_free(&arena);
    return error_wrap(error, "checkpoints could not be saved");
}

Error *checkpoint_create(const char *folder, int64_t step, int64_t bytes) {
    Arena arena = {0};
    const char *hidden = checkpoint_path(&arena, folder, step, false);
    const char *path = path_join(&arena, hidden, CHECKPOINT_TENSORS);
    Error *error = folder_create(hidden);
    int descriptor = error ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (error) error->status = STATUS_FAILURE;
    if (!error && (descriptor < 0 || ftruncate(descriptor, bytes))) error = file_write_error(path);
    if (descriptor >= 0 && close(descriptor) && !error) error = file_write_error(path);
    arena_free(&arena);
    return error;
}

static json_t *hash_of(const json_t *manifest) {
    char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    json_t *hash = json_sprintf("%016" PRIx64, (uint64_t)XXH3_64bits(text, strlen(text)));
    free(text);
    return hash;
}

static Error *give_name(Arena *arena, const char *folder, int64_t step, json_t *manifest) {
    const char *hidden = checkpoint_path(arena, folder, step, false);
    const char *whole = checkpoint_path(arena, folder, step, true);
    // An earlier try may have failed only after the renaming. Its checkpoint is whole, and has the same contents,
    // unless weights have been written since.
    bool is_there, may_differ = json_object_get(manifest, CHECKPOINT_WRITES) != NULL;
    TRY(path_look_up(path_join(arena, whole, MANIFEST), &is_there));
    if (is_there && !may_differ) return error_first(remove_files(arena, hidden), folder_sync(folder));
    json_object_set_new(manifest, "manifest_hash", hash_of(manifest));
    char *text = json_dumps(manifest, JSON_INDENT(1));
    Error *error = file_write_whole(path_join(arena, hidden, MANIFEST), text, (int64_t)strlen(text));
    free(text);
    if (!error && is_there) error = file_rename(whole, replaced_path(arena, folder, step));
    if (!error) error = file_rename(hidden, whole);
    if (is_there) error = error_first(error, checkpoints_settle_replacements(folder));
    return error ? error_first(error, remove_files(arena, hidden)) : NULL;
}

static Error *keep_newest(Arena *arena, const char *folder, int64_t keep) {
    Steps steps;
    TRY(checkpoint_steps(arena, folder, &steps));
    for (int i = 0; i < steps.count; i++)
        if (i >= keep) TRY(remove_checkpoint(arena, folder, steps.items[i]));
    return NULL;
}

Error *checkpoint_commit(const char *folder, int64_t step, json_t *manifest, int64_t keep) {
    Arena arena = {0};
    Error *error = give_name(&arena, folder, step, manifest);
    if (!error) error = keep_newest(&arena, folder, keep);
    arena_free(&arena);
    return error;
}

static Error *load_manifest(Arena *arena, const char *checkpoint, json_t **manifest) {
    enum { LARGEST = 64 << 20 };
    const char *path = path_join(arena, checkpoint, MANIFEST);
    char *text;
    int64_t bytes;
    TRY(file_read_if_present(arena, path, LARGEST, &text, &bytes));
    if (!text) return error_input("%s is missing", path);
    json_error_t fault;
    *manifest = json_loadb(text, (size_t)bytes, JSON_REJECT_DUPLICATES, &fault);
    return *manifest ? NULL : error_input("%s:%d: %s", path, fault.line, fault.text);
}

static bool matches_own_hash(json_t *manifest) {
    json_t *stated = json_incref(json_object_get(manifest, "manifest_hash"));
    json_object_del(manifest, "manifest_hash");
    json_t *found = hash_of(manifest);
    bool matches = json_equal(stated, found);
    json_decref(stated);
    json_decref(found);
    return matches;
}

static Error *check_size(const char *path, int64_t bytes) {
    bool exists;
    struct stat status;
    TRY(path_look_up(path, &exists));
    if (!exists) return error_input("%s is missing", path);
    if (stat(path, &status)) return file_read_error(path);
    if (status.st_size == bytes) return NULL;
    return error_input("%s has %" PRId64 " bytes of %" PRId64, CHECKPOINT_TENSORS, (int64_t)status.st_size, bytes);
}

static Error *check_manifest(const char *path, int64_t step, json_t *manifest, bool *too_new) {
    if (!matches_own_hash(manifest)) return error_input("its manifest does not match its hash");
    json_int_t format = json_integer_value(json_object_get(manifest, "format"));
    *too_new = format > CHECKPOINT_FORMAT;
    if (*too_new)
        return error_input("%s has format %lld, and this tutti reads up to %d; use a newer one", path,
                           (long long)format, CHECKPOINT_FORMAT);
    bool is_of_step = json_integer_value(json_object_get(manifest, "step")) == step;
    return is_of_step ? NULL : error_input("its manifest is of another step");
}

Error *checkpoint_read_manifest(const char *path, int64_t step, json_t **manifest, TensorFile *tensors, bool *too_new) {
    Arena arena = {0};
    *manifest = NULL;
    *too_new = false;
    Error *error = load_manifest(&arena, path, manifest);
    if (!error) error = check_manifest(path, step, *manifest, too_new);
    const char *checksum = json_string_value(json_object_get(*manifest, "checksum"));
    *tensors = (TensorFile){.bytes = json_integer_value(json_object_get(*manifest, "bytes")),
                            .checksum = checksum ? strtoull(checksum, NULL, 16) : 0};
    if (!error) error = check_size(path_join(&arena, path, CHECKPOINT_TENSORS), tensors->bytes);
    arena_free(&arena);
    return error;
}
