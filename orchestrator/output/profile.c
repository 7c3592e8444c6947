#include "orchestrator/output/profile.h"

#include "base/clock.h"
#include "comm/message.h"
#include "orchestrator/output/profile_formats.h"
#include "orchestrator/output/run_folder.h"
#include "orchestrator/train/rank.h"

Error *profile_open(Profile *profile, Trainer *trainer, Group *world) {
    enum { STRETCHES_IN_ALL = 400000, FEWEST_PER_RANK = 20000 };
    const RankFacts *facts = trainer_facts(trainer);
    int64_t steps = facts->blueprint->steps, capacity = max64(STRETCHES_IN_ALL / facts->ranks, FEWEST_PER_RANK);
    *profile = (Profile){trainer, world};
    profile->first_step = facts->step + 1 + min64(PROFILE_WARM_UP_STEPS, (steps - facts->step) / 2);
    profile->last_step = min64(profile->first_step + PROFILE_STEPS - 1, steps);
    TRY(pages_reserve(&profile->memory, (size_t)capacity * sizeof(Stretch)));
    profile->trace = (Trace){profile->memory.data, .capacity = capacity};
    return NULL;
}

void profile_close(Profile *profile) {
    pages_release(&profile->memory);
    *profile = (Profile){0};
}

static bool is_in_window(const Profile *profile, int steps_ahead) {
    return profile->trainer && trainer_facts(profile->trainer)->step + steps_ahead >= profile->first_step;
}

void profile_before_step(Profile *profile) {
    if (!is_in_window(profile, 1)) return;
    if (!profile->steps) {
        group_barrier(profile->world);
        profile->origin = clock_seconds();
    }
    trainer_trace(profile->trainer, &profile->trace);
}

static Error *append_from(Group *world, int rank, OutputFile *file, Error *error) {
    int64_t bytes = 0;
    message_receive(world, rank, TAG_COLLECT, &bytes, sizeof bytes);
    char *chars = allocate((size_t)bytes, 1);
    message_receive(world, rank, TAG_COLLECT, chars, bytes);
    if (!error) error = output_write(file, chars, bytes);
    free(chars);
    return error;
}

// Rank 0 takes the other ranks' parts even after an error, since they wait for that.
static Error *join_parts(Group *world, const char *folder, const char *name, const Text *own) {
    Arena arena = {0};
    OutputFile file = {0};
    Error *error = run_folder_claim(folder, name);
    if (!error) error = output_open(&file, path_join(&arena, folder, name));
    if (!error) error = output_write(&file, own->chars, (int64_t)own->length);
    for (int rank = 1; rank < group_size(world); rank++) error = append_from(world, rank, &file, error);
    arena_free(&arena);
    return output_close(&file, error);
}

// The file is every rank's part, in the order of the ranks.
static Error *write_together(const Profile *profile, const char *name, ProfileFormat *format) {
    const RankFacts *facts = trainer_facts(profile->trainer);
    Text part = {0};
    Error *error = NULL;
    format(profile, facts, &part);
    if (facts->rank) {
        int64_t bytes = (int64_t)part.length;
        message_send(profile->world, 0, TAG_COLLECT, &bytes, sizeof bytes);
        message_send(profile->world, 0, TAG_COLLECT, text_chars(&part), bytes);
    } else {
        error = join_parts(profile->world, facts->blueprint->job->output.dir, name, &part);
    }
    text_free(&part);
    return error;
}

Error *profile_after_step(Profile *profile, bool run_ends) {
    if (!is_in_window(profile, 0)) return NULL;
    trainer_trace(profile->trainer, NULL);
    // A step that filled the memory is kept only if it is the first.
    if (profile->trace.count < profile->trace.capacity || !profile->steps)
        profile->starts[++profile->steps] = profile->trace.count;
    if (!run_ends && trainer_facts(profile->trainer)->step < profile->last_step) return NULL;
    Error *error = write_together(profile, "profile.txt", profile_table);
    error = error_first(error, write_together(profile, "trace.json", profile_events));
    profile_close(profile);
    return error;
}
