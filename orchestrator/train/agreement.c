#include "orchestrator/train/agreement.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "source_hash.h"

static uint64_t hash_measured(const Blueprint *blueprint) {
    uint64_t sum = 0;
    for (int i = 0; i < blueprint->job->data.streams.count; i++) {
        const char *name = blueprint->job->data.streams.items[i].name;
        sum += measured_hash(blueprint->measured.normalization, name) +
               measured_hash(blueprint->measured.categories, name);
    }
    return sum;
}

Error *agree_on_job(const Rank *rank) {
    enum { BUILD, JOB, WEIGHTS, MODEL, SAMPLES, DATA, MEASURED, KINDS };
    if (rank->facts.ranks == 1) return NULL;
    const char *const what[KINDS] = {"version of tutti",
                                     rank->job->path,
                                     "newest checkpoint",
                                     rank->job->model.file,
                                     "number of samples",
                                     "version of the training data",
                                     "normalization or list of categories"};
    const int64_t *samples = rank->blueprint->samples;
    Text job = {0};
    job_write(rank->job, &job);
    uint64_t own[KINDS] = {[BUILD] = TUTTI_SOURCE_HASH,
                           [JOB] = XXH3_64bits(job.chars, job.length),
                           [WEIGHTS] = rank->blueprint->checkpoint_checksum ^ rank->blueprint->weights_origin,
                           [MODEL] = rank->identity.model,
                           [SAMPLES] = XXH3_64bits(samples, SPLIT_COUNT * sizeof *samples),
                           [DATA] = rank->identity.data,
                           [MEASURED] = hash_measured(rank->blueprint)},
             first[KINDS];
    text_free(&job);
    group_broadcast(rank->world, 0, memcpy(first, own, sizeof own), sizeof first);
    Error *error = NULL;
    for (int i = 0; i < KINDS && !error; i++)
        if (own[i] != first[i])
            error = error_input(
                "rank %d sees another %s than rank 0 does; give every host the same files, flags and working directory",
                rank->facts.rank, what[i]);
    return group_agree(rank->world, error);
}

void compare_devices(const Rank *rank) {
    char first[256];
    snprintf(first, sizeof first, "%s", rank->facts.device);
    group_broadcast(rank->world, 0, first, sizeof first);
    Error *other = group_agree(rank->world, strcmp(first, rank->facts.device) == 0
                                                ? NULL
                                                : error_input("rank %d on %s has %s", rank->facts.rank,
                                                              rank->facts.host.name, rank->facts.device));
    if (other)
        warnings_add(rank->warnings, WARNING_OTHER_DEVICE,
                     "%s, and rank 0 has %s, so in bfloat16 the last bits may depend on the layout", other->message,
                     first);
    error_free(other);
}
