#include "orchestrator/data/watch.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"

enum { BLOCK_BYTES = 16 << 10, SMALL_FILE_BYTES = 16 << 20 };

static Error *hash_file(const Stamp *stamp, uint64_t *hash) {
    int64_t size = stamp->status.st_size, start = stamp->hashes_all ? 0 : size / 2;
    int64_t end = stamp->hashes_all ? size : min64(start + BLOCK_BYTES, size);
    InputFile file;
    TRY(input_open(&file, stamp->path));
    Error *error = NULL;
    *hash = 0;
    for (int64_t at = start; at < end && !error; at += BLOCK_BYTES) {
        char block[BLOCK_BYTES];
        int64_t bytes = min64(BLOCK_BYTES, end - at);
        error = input_read(&file, at, bytes, block);
        if (!error) *hash = XXH3_64bits_withSeed(block, (size_t)bytes, *hash);
    }
    input_close(&file);
    return error;
}

Error *stamps_add(Stamps *stamps, Arena *arena, const char *path, int64_t *hash_allowance) {
    for (int i = 0; i < stamps->list.count; i++)
        if (!strcmp(stamps->list.items[i].path, path)) return NULL;
    Stamp stamp = {.path = arena_format(arena, "%s", path)};
    if (stat(path, &stamp.status)) return input_error(path);
    stamp.hashes_all = stamp.status.st_size <= min64(SMALL_FILE_BYTES, *hash_allowance);
    if (stamp.hashes_all) *hash_allowance -= stamp.status.st_size;
    TRY(hash_file(&stamp, &stamp.hash));
    LIST_PUSH(arena, stamps->list, stamp);
    return NULL;
}

static bool same_time(struct timespec a, struct timespec b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

static Error *changed(const Stamp *stamp, const struct stat *now) {
    const char *how = "was modified";
    if (now->st_size < stamp->status.st_size) how = "was cut short";
    if (now->st_ino != stamp->status.st_ino) how = "was replaced";
    return error_input("%s %s while the run was reading it; leave data files as they are until a run has ended",
                       stamp->path, how);
}

static Error *vanished(const char *path) {
    int reason = errno;
    Arena arena = {0};
    const char *subject = arena_format(&arena, "%s can no longer be read", path);
    errno = reason;
    Error *error = input_error(subject);
    arena_free(&arena);
    return error;
}

static Error *check_stamp(Stamp *stamp, bool may_be_absent) {
    const struct stat *then = &stamp->status;
    struct stat now;
    if (stat(stamp->path, &now)) {
        if (errno == ENOENT && may_be_absent) return NULL;
        return vanished(stamp->path);
    }
    bool has_same_date = same_time(now.st_mtim, then->st_mtim);
    if (now.st_size != then->st_size || (!has_same_date && !stamp->hashes_all)) return changed(stamp, &now);
    if (has_same_date && now.st_ino == then->st_ino && same_time(now.st_ctim, then->st_ctim)) return NULL;
    // It may be a touch, a chmod, or a file system whose inode numbers do not last.
    uint64_t hash = 0;
    TRY(hash_file(stamp, &hash));
    if (hash != stamp->hash) return changed(stamp, &now);
    stamp->status = now;
    return NULL;
}

// The array's own file reads as before if it loses its name while it is open, and opening it again will tell. Any other
// is opened by libhdf5, which may read a missing one as zeros.
Error *stamps_check(Stamps *stamps) {
    for (int i = 0; i < stamps->list.count; i++) TRY(check_stamp(&stamps->list.items[i], i == 0));
    return NULL;
}

void watch_note_read(Watch *watch, Stamps *stamps) {
    if (stamps->is_pending || !stamps->list.count) return;
    stamps->is_pending = true;
    stamps->next_pending = watch->pending;
    watch->pending = stamps;
}

// A check takes a microsecond on a local disk and far longer on a cluster's, so its own duration sets the pace.
Error *watch_check_if_due(Watch *watch) {
    static const double REST_PER_SECOND_SPENT = 100, LONGEST_REST_SECONDS = 5;
    double start = clock_seconds();
    if (start < watch->due) return NULL;
    while (watch->pending) {
        TRY(stamps_check(watch->pending)); // it stays pending, so every later read fails too
        watch->pending->is_pending = false;
        watch->pending = watch->pending->next_pending;
    }
    double end = clock_seconds();
    watch->due = end + fmin((end - start) * REST_PER_SECOND_SPENT, LONGEST_REST_SECONDS);
    return NULL;
}
