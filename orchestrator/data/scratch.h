// orchestrator/data/scratch.h: a nameless temporary file for arrays that cannot be read where they are stored.
#pragma once

#include "base/file.h"

// Starts as {0}; the first append creates the file, in TMPDIR. One serves all of a dataset's files.
typedef struct Scratch {
    InputFile file;
    Arena arena; // for notes of what lies where
} Scratch;

// Refuses `bytes` more if they would pass the limit or the disk's free space.
Error *scratch_check_room(const Scratch *scratch, int64_t bytes);
Error *scratch_append(Scratch *scratch, const void *data, int64_t bytes);
void scratch_close(Scratch *scratch);
