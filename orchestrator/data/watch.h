// orchestrator/data/watch.h: notices that a file has changed since its header was read.
#pragma once

#include <sys/stat.h>

#include "base/file.h"

// What a file was like.
typedef struct Stamp {
    const char *path;
    struct stat status;
    uint64_t hash;
    bool hashes_all; // and not just a block from the middle, so a new date alone can be told from new contents
} Stamp;

// The files that one array is read from, its own first. Starts as {0}.
typedef struct Stamps {
    LIST(Stamp) list;
    bool is_pending;
    struct Stamps *next_pending;
} Stamps;

// Call it before reading anything from the file. Hashing all of a small file uses up some of `hash_allowance`.
Error *stamps_add(Stamps *stamps, Arena *arena, const char *path, int64_t *hash_allowance);
// Bad input that names the first file which has changed.
Error *stamps_check(Stamps *stamps);

// Checks the files that have been read, as often as takes a hundredth of the time. Starts as {0}.
typedef struct Watch {
    Stamps *pending; // read since they were last checked
    double due;      // by clock_seconds
} Watch;

void watch_note_read(Watch *watch, Stamps *stamps);
Error *watch_check_if_due(Watch *watch);
