// orchestrator/output/run_folder.h: the folder that a run leaves behind. Rank 0 alone uses this.
#pragma once

#include "base/file.h"
#include "orchestrator/job/job.h"

typedef enum Intent { INTENT_NEW, INTENT_RESUME, INTENT_OVERWRITE } Intent;

typedef struct RunFolder {
    Arena arena;
    const char *path;
    int lock;
} RunFolder;

// Creates and locks the folder, and refuses what the intent does not allow. It changes nothing that is there.
// Close it even after an error.
Error *run_folder_open(RunFolder *folder, const Job *job, Intent intent);
// Removes what tutti wrote after `step`, which for 0 is all of it, and writes job.cfg.
Error *run_folder_rewind(RunFolder *folder, const Job *job, int64_t step);
void run_folder_close(RunFolder *folder);

static inline const char *run_folder_file(RunFolder *folder, const char *name) {
    return path_join(&folder->arena, folder->path, name);
}
// Notes that tutti writes a file whose name it does not always use, so that --overwrite may remove it.
Error *run_folder_claim(const char *folder, const char *name);
