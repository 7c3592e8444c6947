#include "orchestrator/output/kept_rules.h"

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
