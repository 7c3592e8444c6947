#include "orchestrator/output/best_weights.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/output/checkpoint_files.h"

static const char ASIDE[] = ".best-step-";

static const char *best_path(const RunFolder *folder, Arena *arena) {
    return path_join(arena, folder->path, "best.safetensors");
}

static const char *aside_path(const RunFolder *folder, Arena *arena, int64_t step) {
    return arena_format(arena, "%s/%s%" PRId64, folder->path, ASIDE, step);
}

static const char *candidate_path(const RunFolder *folder, Arena *arena) {
    return path_join(arena, folder->path, ".best-new");
}

const char *best_weights_candidate(RunFolder *folder) { return candidate_path(folder, &folder->arena); }

// The file has no name from when the old weights are set aside until the candidate, which is whole by then, takes it.
Error *best_weights_find(Arena *arena, const char *folder, const char **path) {
    const RunFolder run = {.path = folder};
    const char *const places[] = {best_path(&run, arena), candidate_path(&run, arena)};
    *path = NULL;
    for (int i = 0; i < COUNT_OF(places) && !*path; i++) {
        bool exists;
        TRY(path_look_up(places[i], &exists));
        if (exists) *path = places[i];
    }
    return NULL;
}

static Error *replace(const RunFolder *folder, Arena *arena, int64_t old_step, int64_t checkpoint_step) {
    const char *best = best_path(folder, arena), *aside = aside_path(folder, arena, old_step);
    bool sets_aside = old_step && old_step <= checkpoint_step;
    if (sets_aside) TRY(path_look_up(best, &sets_aside));
    Error *error = sets_aside ? file_rename(best, aside) : NULL;
    if (!error) error = file_rename(candidate_path(folder, arena), best);
    // If putting them back fails too, the next resume does it.
    return error && sets_aside ? error_first(error, file_rename(aside, best)) : error;
}

Error *best_weights_replace(RunFolder *folder, int64_t old_step, int64_t checkpoint_step) {
    Arena arena = {0};
    Error *error = replace(folder, &arena, old_step, checkpoint_step);
    arena_free(&arena);
    return error;
}

static Error *list_set_aside(const RunFolder *folder, Arena *arena, Steps *steps) {
    Strings names;
    *steps = (Steps){0};
    TRY(folder_list(arena, folder->path, &names));
    for (int i = 0; i < names.count; i++)
        if (!strncmp(names.items[i], ASIDE, strlen(ASIDE)))
            LIST_PUSH(arena, *steps, strtoll(names.items[i] + strlen(ASIDE), NULL, 10));
    return NULL;
}

static Error *prune(const RunFolder *folder, Arena *arena, int64_t best_step) {
    Steps aside, checkpoints;
    TRY(list_set_aside(folder, arena, &aside));
    if (!aside.count) return NULL;
    TRY(checkpoint_steps(arena, path_join(arena, folder->path, "checkpoints"), &checkpoints));
    int64_t newest = checkpoints.count ? checkpoints.items[0] : 0;
    int64_t wanted = best_step <= newest ? best_step : 0; // by the newest checkpoint
    for (int i = 0; i < aside.count; i++)
        if (aside.items[i] <= newest) wanted = max64(wanted, aside.items[i]);
    for (int i = 0; i < aside.count; i++)
        if (aside.items[i] < wanted) TRY(file_remove(aside_path(folder, arena, aside.items[i])));
    return NULL;
}

Error *best_weights_prune(RunFolder *folder, int64_t best_step) {
    Arena arena = {0};
    Error *error = prune(folder, &arena, best_step);
    arena_free(&arena);
    return error;
}

Error *best_weights_rewind(RunFolder *folder, int64_t best_step, bool was_beaten) {
    Arena *arena = &folder->arena;
    Steps aside;
    bool is_back = false;
    TRY(list_set_aside(folder, arena, &aside));
    for (int i = 0; i < aside.count; i++) {
        const char *path = aside_path(folder, arena, aside.items[i]);
        is_back |= aside.items[i] == best_step;
        TRY(aside.items[i] == best_step ? file_rename(path, best_path(folder, arena)) : file_remove(path));
    }
    TRY(file_remove(candidate_path(folder, arena)));
    TRY(file_remove(arena_format(arena, "%s.part", candidate_path(folder, arena))));
    return !is_back && (was_beaten || !best_step) ? file_remove(best_path(folder, arena)) : NULL;
}
