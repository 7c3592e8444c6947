#include "orchestrator/output/kept_settings.h"

#include <stdlib.h>

#include "base/folder.h"
#include "orchestrator/job/origins.h"
#include "orchestrator/job/syntax.h"
#include "orchestrator/output/checkpoint_files.h"

// A stored job lists every key, so one that lacks this key is older than the second rules.
static bool lists_first_rules(const config_t *stored) {
    const config_setting_t *rules = config_lookup(stored, "model.rules");
    return !rules || config_setting_get_int64(rules) == 1;
}

// A run with no checkpoint starts afresh, and a damaged job.cfg tells nothing.
static Error *began_under_first_rules(Arena *arena, const char *folder, bool *did) {
    const char *path = path_join(arena, folder, "job.cfg");
    bool has_job;
    TRY(path_look_up(path, &has_job));
    if (!has_job) return NULL;
    Steps checkpoints;
    TRY(checkpoint_steps(arena, path_join(arena, folder, "checkpoints"), &checkpoints));
    if (!checkpoints.count) return NULL;
    config_t stored;
    config_init(&stored);
    Error *error = syntax_parse_file(arena, path, &stored);
    *did = !error && lists_first_rules(&stored);
    config_destroy(&stored);
    return only_failure(error);
}

Error *run_keeps_first_rules(const Job *job, Group *world, bool *keeps) {
    Arena arena = {0};
    Error *error = NULL;
    *keeps = false;
    if (group_rank(world) == 0 && !job_setting(job, "model.rules"))
        error = began_under_first_rules(&arena, job->output.dir, keeps);
    arena_free(&arena);
    TRY(group_agree(world, error));
    group_broadcast(world, 0, keeps, sizeof *keeps);
    return NULL;
}

// A damaged checkpoint leaves `micro` at 0, and is named when it is loaded.
static Error *read_micro(const char *path, int64_t step, int64_t *micro) {
    json_t *manifest = NULL;
    const char *text = NULL;
    Error *error = checkpoint_read_manifest(path, step, &manifest, &(TensorFile){0}, &(bool){false});
    if (!error) json_unpack(manifest, "{s:{s:{s:s}}}", "job", "fixed", "batch.micro", &text);
    if (text) *micro = strtoll(text, NULL, 10);
    json_decref(manifest);
    return only_failure(error);
}

static Error *find_micro(Arena *arena, const char *run_folder, int64_t *micro) {
    const char *folder = path_join(arena, run_folder, "checkpoints");
    Steps steps;
    TRY(checkpoint_steps(arena, folder, &steps));
    for (int i = 0; i < steps.count && !*micro; i++)
        TRY(read_micro(checkpoint_path(arena, folder, steps.items[i], true), steps.items[i], micro));
    return NULL;
}

Error *run_kept_micro(const Job *job, Group *world, int64_t *micro) {
    Arena arena = {0};
    *micro = 0;
    Error *error = group_rank(world) == 0 ? find_micro(&arena, job->output.dir, micro) : NULL;
    arena_free(&arena);
    TRY(group_agree(world, error));
    group_broadcast(world, 0, micro, sizeof *micro);
    return NULL;
}
