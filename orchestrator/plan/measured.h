// orchestrator/plan/measured.h: what `categories` and `normalize` learn from the train files. A new run measures it.
// All else takes what the run in output.dir has kept, and measures only what that lacks.
#pragma once

#include "orchestrator/data/normalize.h"
#include "orchestrator/job/job.h"

typedef struct Blueprint Blueprint;

// Starts as {0}. Each is the contents of the file that keeps it, or NULL where no stream asks for it.
typedef struct Measured {
    struct json_t *categories, *normalization;
} Measured;

// Before the data is opened: gives the streams of `job`, which is the blueprint's, their vocabularies. `skipped` is as
// for dataset_open.
Error *measured_find_categories(Blueprint *blueprint, Job *job, const bool *skipped);
// Once the streams are bound: has them scaled.
Error *measured_normalize(Blueprint *blueprint, const bool *skipped);
// The numbers that the run in output.dir was trained with.
Error *measured_read_normalization(Blueprint *blueprint, const StreamSpec *stream, Normalization *normalization);

// Of what one stream has in one of the files. 0 where it has nothing.
uint64_t measured_hash(const struct json_t *file, const char *stream);
Error *measured_write(const Measured *measured, const char *folder);
void measured_free(Measured *measured);
