// orchestrator/output/checkpoint_files.h: checkpoints on disk. docs/checkpoints.md has the format.
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/arena.h"

enum { CHECKPOINT_FORMAT = 1, CHECKPOINT_BLOCK = 4096 };

extern const char CHECKPOINT_TENSORS[];

typedef LIST(int64_t) Steps;

// FOLDER/step-N, or the hidden name that it has until it is whole.
char *checkpoint_path(Arena *arena, const char *folder, int64_t step, bool whole);
// The whole ones, newest first.
Steps checkpoint_steps(Arena *arena, const char *folder);

// What a run of bytes that starts on a block adds to the checksum. A last short block counts as padded with zeros.
// Parts add up in any order, so ranks can sum their own.
uint64_t checkpoint_checksum(const void *data, int64_t bytes, int64_t offset);

// Makes the hidden folder with an empty tensor file of that size.
Error *checkpoint_create(const char *folder, int64_t step, int64_t bytes);
// Adds the manifest, gives the checkpoint its name, and only then removes all but the newest `keep`.
Error *checkpoint_commit(const char *folder, int64_t step, json_t *manifest, int64_t keep);
// Checks the manifest against its own hash. `*too_new` tells a later format from damage.
Error *checkpoint_read_manifest(const char *path, json_t **manifest, bool *too_new);
// Removes the checkpoints after `step`, and any that were never finished.
void checkpoints_remove_after(const char *folder, int64_t step);
