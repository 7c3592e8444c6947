// orchestrator/output/logged_steps.h: reads the steps of a metrics.jsonl back, in order, a line at a time.
#pragma once

#include <stdio.h>

#include "orchestrator/train/trainer.h"

typedef struct LoggedSteps {
    const char *path; // borrowed
    FILE *file;
    char *line;
    size_t capacity;
} LoggedSteps;

// Close it even after an error.
Error *logged_steps_open(LoggedSteps *log, const char *path);
void logged_steps_close(LoggedSteps *log);
// Reads on to that step's line, and fills in its loss, learning rate and gradient norm. A failure if it has none.
Error *logged_steps_find(LoggedSteps *log, int64_t step, StepReport *report);
