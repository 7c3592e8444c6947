// orchestrator/output/event_file.h: output.tensorboard. The numbers of metrics.jsonl, as TensorBoard's scalars.
#pragma once

#include "orchestrator/train/trainer.h"

// Starts as {0}, and then takes events without writing them.
typedef struct EventFile {
    Arena arena;
    const char *path;
    int descriptor;
} EventFile;

// Starts a new file in the run folder, and cuts earlier ones back to `step`. Close it even after an error.
Error *event_file_open(EventFile *file, const char *run_folder, int64_t step);
void event_file_close(EventFile *file);
Error *event_file_add_step(const EventFile *file, const StepReport *report, double seconds);
Error *event_file_add_scores(const EventFile *file, int64_t step, const Scores *scores);
