// Checkpoint manifests, met by a trainer that resumes. The working directory holds job.cfg and its run of one step.
#include <jansson.h>
#include <sanitizer/lsan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "comm/launch.h"
#include "orchestrator/train/trainer.h"
#include "tests/fuzz/harness.h"

static const char MANIFEST[] = "run/checkpoints/step-000000001/manifest.json";

static Trainer *open_trainer(void) {
    static Warnings warnings;
    static const Job *job; // the trainer points into it
    Trainer *trainer = NULL;
    __lsan_disable(); // Open MPI never frees what it starts with
    Group *world = comm_start();
    __lsan_enable();
    fuzz_require(job_read("job.cfg", NULL, 0, PURPOSE_TRAIN, &job));
    fuzz_require(trainer_open(job, PURPOSE_TRAIN, world, &warnings, &trainer));
    return trainer;
}

// Mutation never finds the right hash, and all that lies behind its check would stay untried.
static void write_with_right_hash(json_t *manifest) {
    json_object_del(manifest, "manifest_hash");
    char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    json_object_set_new(manifest, "manifest_hash",
                        json_sprintf("%016llx", (unsigned long long)XXH3_64bits(text, strlen(text))));
    free(text);
    json_dump_file(manifest, MANIFEST, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Trainer *trainer;
    if (!trainer) trainer = open_trainer();
    fuzz_file(MANIFEST, data, size);
    error_free(trainer_restore(trainer));
    json_t *manifest = json_loadb((const char *)data, size, 0, NULL);
    if (!manifest) return 0;
    write_with_right_hash(manifest);
    json_decref(manifest);
    error_free(trainer_restore(trainer));
    return 0;
}
