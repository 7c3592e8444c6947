#include "orchestrator/output/checkpoint_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"

const char CHECKPOINT_TENSORS[] = "tensors.bin";
static const char MANIFEST[] = "manifest.json";

char *checkpoint_path(Arena *arena, const char *folder, int64_t step, bool whole) {
    return path_join(arena, folder, arena_format(arena, "%sstep-%09" PRId64, whole ? "" : ".unfinished-", step));
}

static int newest_first(const void *a, const void *b) {
    return (*(const int64_t *)a < *(const int64_t *)b) - (*(const int64_t *)a > *(const int64_t *)b);
}

static Steps list_steps(Arena *arena, const char *folder, bool whole) {
    Steps steps = {0};
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *dash = strrchr(entry->d_name, '-');
        int64_t step = dash ? strtoll(dash + 1, NULL, 10) : 0;
        if (step > 0 && !strcmp(entry->d_name, checkpoint_path(arena, ".", step, whole))) LIST_PUSH(arena, steps, step);
    }
    if (listing) closedir(listing);
    if (steps.count) qsort(steps.items, (size_t)steps.count, sizeof *steps.items, newest_first);
    return steps;
}

Steps checkpoint_steps(Arena *arena, const char *folder) { return list_steps(arena, folder, true); }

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

static void remove_files(Arena *arena, const char *path) {
    unlink(path_join(arena, path, CHECKPOINT_TENSORS));
    unlink(path_join(arena, path, MANIFEST));
    unlink(arena_format(arena, "%s/%s.part", path, MANIFEST));
    rmdir(path);
}

// It loses its name first, so that a crash in between leaves no checkpoint that is half there.
static void remove_checkpoint(Arena *arena, const char *folder, int64_t step) {
    const char *whole = checkpoint_path(arena, folder, step, true);
    const char *hidden = checkpoint_path(arena, folder, step, false);
    remove_files(arena, rename(whole, hidden) ? whole : hidden);
}

void checkpoints_remove_after(const char *folder, int64_t step) {
    Arena arena = {0};
    Steps unfinished = list_steps(&arena, folder, false), whole = list_steps(&arena, folder, true);
    for (int i = 0; i < unfinished.count; i++)
        remove_files(&arena, checkpoint_path(&arena, folder, unfinished.items[i], false));
    for (int i = 0; i < whole.count && whole.items[i] > step; i++) remove_checkpoint(&arena, folder, whole.items[i]);
    arena_free(&arena);
}

Error *checkpoint_create(const char *folder, int64_t step, int64_t bytes) {
    Arena arena = {0};
    const char *hidden = checkpoint_path(&arena, folder, step, false);
    const char *path = path_join(&arena, hidden, CHECKPOINT_TENSORS);
    Error *error = folder_create(hidden);
    int descriptor = error ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (error) error->status = STATUS_FAILURE;
    if (!error && (descriptor < 0 || ftruncate(descriptor, bytes))) error = file_write_error(path);
    if (descriptor >= 0) close(descriptor);
    arena_free(&arena);
    return error;
}

static json_t *hash_of(const json_t *manifest) {
    char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    json_t *hash = json_sprintf("%016" PRIx64, (uint64_t)XXH3_64bits(text, strlen(text)));
    free(text);
    return hash;
}

static void sync_folder(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return;
    fsync(descriptor); // some file systems have no such thing, and need none
    close(descriptor);
}

Error *checkpoint_commit(const char *folder, int64_t step, json_t *manifest, int64_t keep) {
    Arena arena = {0};
    const char *hidden = checkpoint_path(&arena, folder, step, false);
    const char *whole = checkpoint_path(&arena, folder, step, true);
    json_object_set_new(manifest, "manifest_hash", hash_of(manifest));
    char *text = json_dumps(manifest, JSON_INDENT(1));
    Error *error = file_write_whole(path_join(&arena, hidden, MANIFEST), text, (int64_t)strlen(text));
    free(text);
    sync_folder(hidden);
    if (!error && rename(hidden, whole)) error = file_write_error(whole);
    if (error) remove_files(&arena, hidden);
    sync_folder(folder);
    Steps steps = checkpoint_steps(&arena, folder);
    for (int i = 0; i < steps.count && !error; i++)
        if (i >= keep) remove_checkpoint(&arena, folder, steps.items[i]);
    arena_free(&arena);
    return error;
}

// Not json_loadfd, which makes a system call for each byte.
static Error *parse_manifest(Arena *arena, const InputFile *file, json_t **manifest) {
    enum { LARGEST = 64 << 20 };
    if (file->size > LARGEST) return error_input("%s is larger than %d MB", file->path, LARGEST >> 20);
    char *text = arena_allocate(arena, (size_t)file->size);
    TRY(input_read(file, 0, file->size, text));
    json_error_t fault;
    *manifest = json_loadb(text, (size_t)file->size, JSON_REJECT_DUPLICATES, &fault);
    return *manifest ? NULL : error_input("%s:%d: %s", file->path, fault.line, fault.text);
}

static Error *load_manifest(const char *checkpoint, json_t **manifest) {
    Arena arena = {0};
    InputFile file;
    Error *error = input_open(&file, path_join(&arena, checkpoint, MANIFEST));
    if (!error) error = parse_manifest(&arena, &file, manifest);
    input_close(&file);
    arena_free(&arena);
    return error;
}

Error *checkpoint_read_manifest(const char *path, json_t **manifest, bool *too_new) {
    *manifest = NULL;
    TRY(load_manifest(path, manifest));
    json_t *stated = json_incref(json_object_get(*manifest, "manifest_hash"));
    json_object_del(*manifest, "manifest_hash");
    json_t *found = hash_of(*manifest);
    json_int_t format = json_integer_value(json_object_get(*manifest, "format"));
    Error *error = json_equal(stated, found) ? NULL : error_input("its manifest does not match its hash");
    *too_new = !error && format > CHECKPOINT_FORMAT;
    if (*too_new)
        error = error_input("%s has format %lld, and this tutti reads up to %d; use a newer one", path,
                            (long long)format, CHECKPOINT_FORMAT);
    json_decref(stated);
    json_decref(found);
    return error;
}
