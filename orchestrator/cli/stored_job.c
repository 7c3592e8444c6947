#include "orchestrator/cli/stored_job.h"

#include <string.h>
#include <sys/stat.h>

#include "base/folder.h"
#include "base/paths.h"
#include "comm/group.h"
#include "orchestrator/job/literal.h"
#include "orchestrator/job/syntax.h"

// The settings are read unchecked, since the job may be whole only with the user's flags.
typedef struct StoredJob {
    Arena *arena;
    const char *folder;
    config_t settings;
    Strings *overrides;
} StoredJob;

static void set(StoredJob *job, const char *assignment) { LIST_PUSH(job->arena, *job->overrides, assignment); }

static void set_path(StoredJob *job, const char *key, const char *path) {
    Text text = {0};
    text_add(&text, "%s=", key);
    literal_add_string(&text, path);
    set(job, arena_take_text(job->arena, &text));
}

// The run's layout was chosen for other ranks and hosts. Its stages and shards stay if they fit, since the model may
// need them.
static void loosen_layout(StoredJob *job, int ranks, Purpose purpose) {
    long long stages = 1, shards = 1;
    config_lookup_int64(&job->settings, "parallel.shards", &shards);
    config_lookup_int64(&job->settings, "parallel.stages", &stages);
    bool replicas_shape_result = purpose == PURPOSE_TRAIN && config_lookup(&job->settings, "model.grouped");
    set(job, "parallel.threads=");
    set(job, "parallel.placement=()");
    if (!replicas_shape_result) set(job, "parallel.replicas=");
    if (stages <= 0 || shards <= 0) return; // reading the job will say so
    const bool keeps_stages = ranks % stages == 0;
    if (!keeps_stages) set(job, "parallel.stages=1");
    if ((keeps_stages ? ranks / stages : ranks) % shards) set(job, "parallel.shards=1");
}

static bool names_a_file(Arena *arena, const char *pattern) {
    Strings paths = {0};
    Error *error = paths_matching(arena, pattern, &paths);
    bool is_found = !error && file_exists(paths.items[0]);
    error_free(error);
    return is_found;
}

// Where a path would be if it had moved along with the run folder.
static const char *moved_along(const StoredJob *job, const char *old_folder, const char *path) {
    size_t shared = 0;
    for (size_t i = 0; old_folder[i] && old_folder[i] == path[i]; i++)
        if (path[i] == '/') shared = i + 1;
    const char *moved = job->folder;
    char *rest = arena_format(job->arena, "%s", old_folder + shared);
    while (rest) {
        const char *name = strsep(&rest, "/");
        if (name[0] && strcmp(name, ".") != 0) moved = path_join(job->arena, moved, "..");
    }
    return path_join(job->arena, moved, path + shared);
}

static void follow_move(StoredJob *job, const char *key, const config_setting_t *setting) {
    const char *old_folder = NULL, *path = setting ? config_setting_get_string(setting) : NULL;
    config_lookup_string(&job->settings, "output.dir", &old_folder);
    if (!path || !old_folder || path[0] != '/' || names_a_file(job->arena, path)) return;
    const char *moved = moved_along(job, old_folder, path);
    if (names_a_file(job->arena, moved)) set_path(job, key, moved);
}

// A stored job has absolute paths, which lead nowhere once a whole project is copied to another machine.
static void follow_moves(StoredJob *job) {
    static const char *const model_keys[] = {"model.file", "model.weights"}, *const stream_keys[] = {"train", "eval"};
    for (int i = 0; i < COUNT_OF(model_keys); i++)
        follow_move(job, model_keys[i], config_lookup(&job->settings, model_keys[i]));
    const config_setting_t *streams = config_lookup(&job->settings, "data.streams");
    int stream_count = streams ? config_setting_length(streams) : 0;
    for (int i = 0; i < stream_count; i++)
        for (int j = 0; j < COUNT_OF(stream_keys); j++)
            follow_move(job, arena_format(job->arena, "data.streams.%d.%s", i, stream_keys[j]),
                        config_setting_get_member(config_setting_get_elem(streams, (unsigned)i), stream_keys[j]));
}

static void add_flags(const Arguments *arguments, Arena *arena, JobSource *source) {
    for (int i = 0; i < arguments->overrides.count; i++)
        LIST_PUSH(arena, source->overrides, arguments->overrides.items[i]);
}

static bool is_folder(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISDIR(status.st_mode);
}

static Error *read_stored_job(const Arguments *arguments, Purpose purpose, Arena *arena, JobSource *source) {
    StoredJob job = {.arena = arena, .folder = arguments->subject, .overrides = &source->overrides};
    source->path = path_join(arena, job.folder, "job.cfg");
    if (file_exists(job.folder) && !is_folder(job.folder))
        return error_input("%s is a file; give the run's folder, which is the job's output.dir", job.folder);
    config_init(&job.settings);
    Error *error = syntax_parse_file(arena, source->path, &job.settings);
    if (!error) {
        loosen_layout(&job, arguments->world ? group_size(arguments->world) : 1, purpose);
        follow_moves(&job);
        // A stored job lists every key, so one that lacks this key is older than the second rules.
        if (!config_lookup(&job.settings, "model.rules")) set(&job, "model.rules=1");
        set_path(&job, "output.dir", job.folder);
        add_flags(arguments, arena, source);
        if (purpose == PURPOSE_TRAIN || purpose == PURPOSE_EXPORT) set_path(&job, "output.dir", job.folder);
    }
    config_destroy(&job.settings);
    return error;
}

Error *stored_job_find(const Arguments *arguments, Purpose purpose, Arena *arena, JobSource *source) {
    Error *error = read_stored_job(arguments, purpose, arena, source);
    return arguments->world ? group_agree(arguments->world, error) : error;
}

// Somebody's own job.cfg would be taken for a stored one, and run with other rules and the wrong output.dir.
static Error *check_is_a_run(Arena *arena, const char *folder) {
    static const char *const signs[] = {".written", "metrics.jsonl", "checkpoints", "weights.safetensors"};
    for (int i = 0; i < COUNT_OF(signs); i++)
        if (file_exists(path_join(arena, folder, signs[i]))) return NULL;
    return error_input("%s is a folder that holds no run; give a job file, or a job's output.dir", folder);
}

Error *job_source_find(const Arguments *arguments, Arena *arena, JobSource *source) {
    Error *error = NULL;
    if (is_folder(arguments->subject)) {
        error = check_is_a_run(arena, arguments->subject);
        if (!error) error = read_stored_job(arguments, PURPOSE_EVAL, arena, source);
    } else {
        source->path = arguments->subject;
        add_flags(arguments, arena, source);
    }
    return group_agree(arguments->world, error);
}
