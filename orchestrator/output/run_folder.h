// orchestrator/output/run_folder.h: the folder that a run leaves behind. Rank 0 alone uses this.
#pragma once

#include "base/file.h"
#include "orchestrator/job/job.h"

typedef enum Intent { INTENT_NEW, INTENT_RESUME, INTENT_OVERWRITE } Intent;

typedef struct RunFolder {
    Arena arena;
    const char *path;
    Intent intent;
    int lock;
} RunFolder;

// Creates and locks the folder, and refuses what the intent does not allow. It changes nothing that is there.
// Close it even after an error.
Error *run_folder_open(RunFolder *folder, const Job *job, Intent intent);
// Removes the checkpoints and results of the steps after `step`, or for 0 all that tutti wrote, and writes job.cfg.
Error *run_folder_rewind(RunFolder *folder, const Job *job, int64_t step);
// Removes the results that an earlier launch left: the weights, the model, the summary, the scores and the report.
Error *run_folder_remove_results(RunFolder *folder);
void run_folder_close(RunFolder *folder);

static inline const char *run_folder_file(RunFolder *folder, const char *name) {
    return path_join(&folder->arena, folder->path, name);
}
// Notes that tutti writes a file whose name it does not always use, so that --overwrite may remove it.
Error *run_folder_claim(const char *folder, const char *name);
// The step of the folder's weights.safetensors, by its summary; 0 where it has no summary.
Error *run_folder_saved_step(const char *folder, int64_t *step);
