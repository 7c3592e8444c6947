// orchestrator/output/checkpoint_files.h: checkpoints on disk. docs/checkpoints.md has the format.
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/arena.h"

enum { CHECKPOINT_FORMAT = 1, CHECKPOINT_BLOCK = 4096 };

extern const char CHECKPOINT_TENSORS[];
// The manifest's key for how often a program has written a weight. It is absent where none has.
extern const char CHECKPOINT_WRITES[];

typedef LIST(int64_t) Steps;

// FOLDER/step-N, or the hidden name that it has until it is whole.
char *checkpoint_path(Arena *arena, const char *folder, int64_t step, bool whole);
// The whole ones, newest first.
Error *checkpoint_steps(Arena *arena, const char *folder, Steps *steps);

// What a run of bytes that starts on a block adds to the checksum. A last short block counts as padded with zeros.
// Parts add up in any order, so ranks can sum their own.
uint64_t checkpoint_checksum(const void *data, int64_t bytes, int64_t offset);

// Makes the folder, and tries writing in it, so that the first checkpoint holds no surprise.
Error *checkpoints_prepare(const char *folder);
// Makes the hidden folder with an empty tensor file of that size.
Error *checkpoint_create(const char *folder, int64_t step, int64_t bytes);
// Adds the manifest, gives the checkpoint its name, and only then removes all but the newest `keep`.
Error *checkpoint_commit(const char *folder, int64_t step, json_t *manifest, int64_t keep);
// A checkpoint makes way for another of its step in two renamings. This mends what a crash between them has left.
Error *checkpoints_settle_replacements(const char *folder);
// Removes the checkpoints after `step`, and any that were never finished.
Error *checkpoints_remove_after(const char *folder, int64_t step);

// What a manifest says of the tensor file.
typedef struct TensorFile {
    int64_t bytes;
    uint64_t checksum;
} TensorFile;

// Checks the manifest against its own hash and the step, and the tensor file's size. Bad input means that the
// checkpoint is damaged or, with `*too_new`, of a later format. A failure means only that it could not be read.
// Release the manifest even after an error.
Error *checkpoint_read_manifest(const char *path, int64_t step, json_t **manifest, TensorFile *tensors, bool *too_new);
