// orchestrator/output/anchor_file.h: one anchor's .npy file.
#pragma once

#include "base/npy.h"
#include "orchestrator/job/job.h"

// By anchor: its file, as a path from the run folder.
const char **anchor_file_names(Arena *arena, const Job *job);

typedef struct AnchorFile {
    // The owner fills these in.
    AnchorKind kind;
    DType dtype;
    Shape shape;           // of one entry
    int64_t micro_batches; // entries in a step; 0 for a weight, which has one and no axis for it
    const char *path;
    Pages sums; // float64, for a sum

    NpyWriter *writer;
    bool lacks_a_step;
} AnchorFile;

static inline DType anchor_sum_type(const AnchorFile *file) { return file->dtype == DTYPE_F32 ? DTYPE_F32 : DTYPE_I64; }

// A resumed run keeps the first `kept_steps` of the file that is there.
Error *anchor_file_open(AnchorFile *file, int64_t kept_steps);
// One step's entries. A sum takes them even if its file was never opened, and the other kinds then drop them.
Error *anchor_file_add(AnchorFile *file, const void *entries);
// Puts all that has been added on disk. A sum is written only here. Fails if an addition did, so that no checkpoint
// gets ahead of the file.
Error *anchor_file_sync(AnchorFile *file);
void anchor_file_close(AnchorFile *file);
