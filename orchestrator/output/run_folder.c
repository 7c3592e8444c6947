#include "orchestrator/output/run_folder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/shards.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/output/measured_files.h"
#include "orchestrator/output/run_lock.h"

static const char CLAIMS[] = ".written", METRICS[] = "metrics.jsonl", WEIGHTS[] = "weights.safetensors";
// Training would write over these.
static const char *const training_files[] = {METRICS,      "job.cfg",         WEIGHTS,        "best.safetensors",
                                             "model.onnx", "model.onnx.data", "summary.json", "ema.safetensors"};
// These tell of one step. The summary goes first, since it vouches for the weights.
static const char *const result_files[] = {"summary.json",    "eval.json",       "report.html", "model.onnx",
                                           "model.onnx.data", "ema.safetensors", WEIGHTS};

enum { LARGEST_LIST = 64 << 20 };

static Error *has_file(RunFolder *folder, const char *name, bool *exists) {
    return path_look_up(run_folder_file(folder, name), exists);
}

static Error *has_both(RunFolder *folder, const char *one, const char *other, bool *exist) {
    TRY(has_file(folder, one, exist));
    return *exist ? has_file(folder, other, exist) : NULL;
}

static Error *has_metrics(RunFolder *folder, bool *has_any) {
    InputFile file;
    TRY(has_file(folder, METRICS, has_any));
    if (!*has_any) return NULL;
    TRY(input_open(&file, run_folder_file(folder, METRICS)));
    *has_any = file.size > 0;
    input_close(&file);
    return NULL;
}

typedef struct Contents {
    bool is_a_run; // tutti has trained here, or tried to
    bool has_work; // and got past the first step
} Contents;

static Error *survey(RunFolder *folder, Contents *contents) {
    Steps checkpoints;
    bool has_job, has_logs, has_steps, has_weights;
    TRY(checkpoint_steps(&folder->arena, run_folder_file(folder, "checkpoints"), &checkpoints));
    TRY(has_both(folder, CLAIMS, "job.cfg", &has_job));
    TRY(has_both(folder, METRICS, "logs/rank-0.log", &has_logs));
    TRY(has_metrics(folder, &has_steps));
    TRY(has_file(folder, WEIGHTS, &has_weights));
    contents->is_a_run = has_job || has_logs || checkpoints.count;
    contents->has_work = contents->is_a_run && (checkpoints.count || has_steps || has_weights);
    return NULL;
}

static Error *check_not_a_source(const char *source, const char *path) {
    bool same;
    TRY(paths_are_same(source, path, &same));
    return same ? error_input("the run would write over %s, which it starts from; choose another folder", path) : NULL;
}

static Error *foreign_file(const char *path) {
    return error_input("the run would write over %s, which is not from an earlier run; choose another folder", path);
}

static Error *check_absent(RunFolder *folder, const char *name) {
    bool exists;
    TRY(has_file(folder, name, &exists));
    return exists ? foreign_file(run_folder_file(folder, name)) : NULL;
}

static Error *check_no_measured_files(RunFolder *folder, const Job *job) {
    for (int i = 0; i < job->data.streams.count; i++) {
        if (job->data.streams.items[i].normalize) TRY(check_absent(folder, NORMALIZATION_FILE));
        if (job->data.streams.items[i].categories) TRY(check_absent(folder, CATEGORIES_FILE));
    }
    return NULL;
}

static Error *check_contents(RunFolder *folder, const Job *job) {
    Contents contents;
    Shards shards = {0};
    TRY(survey(folder, &contents));
    if (job->model.weights) TRY(shards_open(&folder->arena, job->model.weights, &shards));
    for (int i = 0; i < COUNT_OF(training_files); i++) {
        const char *path = run_folder_file(folder, training_files[i]);
        bool exists;
        TRY(path_look_up(path, &exists));
        if (!exists) continue;
        TRY(check_not_a_source(job->model.file, path));
        for (int j = 0; j < shards.paths.count; j++) TRY(check_not_a_source(shards.paths.items[j], path));
        if (!contents.is_a_run) return foreign_file(path);
    }
    if (!contents.is_a_run) TRY(check_no_measured_files(folder, job));
    if (!contents.has_work || folder->intent != INTENT_NEW) return NULL;
    return error_input(
        "%s holds a run; add --resume to continue it or --overwrite to replace it, or choose another folder",
        folder->path);
}

Error *run_folder_open(RunFolder *folder, const Job *job, Intent intent) {
    *folder = (RunFolder){.path = job->output.dir, .intent = intent, .lock = -1};
    bool exists;
    Error *error = path_look_up(folder->path, &exists);
    if (!error) error = folder_create(folder->path);
    if (!error) error = run_lock_take(folder->path, &folder->lock);
    return job_blame(job, "output.dir", error ? error : check_contents(folder, job));
}

void run_folder_close(RunFolder *folder) {
    if (folder->path && folder->lock >= 0) close(folder->lock);
    arena_free(&folder->arena);
}

Error *run_folder_claim(const char *folder, const char *name) {
    Arena arena = {0};
    const char *path = path_join(&arena, folder, CLAIMS), *line = arena_format(&arena, "%s\n", name);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    Error *error =
        descriptor < 0 ? file_write_error(path) : descriptor_write(descriptor, path, line, (int64_t)strlen(line));
    if (descriptor >= 0 && close(descriptor) && !error) error = file_write_error(path);
    arena_free(&arena);
    return error;
}

Error *run_folder_saved_step(const char *folder, int64_t *step) {
    Arena arena = {0};
    char *text;
    int64_t bytes;
    Error *error = file_read_if_present(&arena, path_join(&arena, folder, "summary.json"), LARGEST_LIST, &text, &bytes);
    json_t *summary = !error && text ? json_loadb(text, (size_t)bytes, 0, NULL) : NULL;
    *step = json_integer_value(json_object_get(summary, "steps"));
    json_decref(summary);
    arena_free(&arena);
    return error;
}

static Error *remove_own(RunFolder *folder, const char *name) {
    const char *path = run_folder_file(folder, name);
    TRY(file_remove(path));
    TRY(file_remove(arena_format(&folder->arena, "%s.part", path)));
    return strchr(name, '/') ? folder_remove_if_empty(path_folder(&folder->arena, path)) : NULL;
}

Error *run_folder_remove_results(RunFolder *folder) {
    for (int i = 0; i < COUNT_OF(result_files); i++) TRY(remove_own(folder, result_files[i]));
    return NULL;
}

static Error *remove_claimed(RunFolder *folder) {
    char *claims;
    int64_t bytes;
    TRY(file_read_if_present(&folder->arena, run_folder_file(folder, CLAIMS), LARGEST_LIST, &claims, &bytes));
    while (claims) {
        const char *name = strsep(&claims, "\n");
        bool is_inside = name[0] && name[0] != '/' && !strstr(name, "../");
        if (is_inside && strcmp(name, "job.cfg") != 0) TRY(remove_own(folder, name));
    }
    return NULL;
}

static Error *remove_logs(RunFolder *folder) {
    for (int rank = 0;; rank++) {
        const char *path = arena_format(&folder->arena, "%s/logs/rank-%d.log", folder->path, rank);
        bool exists;
        TRY(path_look_up(path, &exists));
        if (!exists) return NULL;
        TRY(file_remove(path));
    }
}

// What shows the folder to be a run goes last, so that a failure on the way leaves one that --overwrite accepts.
static Error *remove_run(RunFolder *folder) {
    TRY(run_folder_remove_results(folder));
    TRY(remove_own(folder, "best.safetensors"));
    TRY(remove_claimed(folder));
    TRY(remove_own(folder, METRICS));
    TRY(remove_logs(folder));
    TRY(remove_own(folder, "job.cfg"));
    return remove_own(folder, CLAIMS);
}

// Resuming with no checkpoint starts afresh, which must not cost a finished run whose checkpoints were cleared away.
static Error *check_nothing_finished(RunFolder *folder) {
    bool has_weights;
    TRY(has_file(folder, WEIGHTS, &has_weights));
    if (!has_weights) return NULL;
    return error_input("%s has trained weights, but no checkpoint in %s to resume from; bring the checkpoints back, "
                       "start from its %s with model.weights and another output.dir, or replace it with --overwrite",
                       folder->path, run_folder_file(folder, "checkpoints"), WEIGHTS);
}

Error *run_folder_rewind(RunFolder *folder, const Job *job, int64_t step) {
    const char *checkpoints = run_folder_file(folder, "checkpoints");
    int64_t saved_step = 0;
    if (!step && folder->intent == INTENT_RESUME) TRY(check_nothing_finished(folder));
    if (step) TRY(run_folder_saved_step(folder->path, &saved_step));
    TRY(checkpoints_prepare(checkpoints));
    TRY(checkpoints_remove_after(checkpoints, step));
    if (!step) TRY(remove_run(folder));
    if (saved_step > step) TRY(run_folder_remove_results(folder));
    TRY(run_folder_claim(folder->path, "job.cfg"));
    Text text = {0};
    job_write(job, &text);
    TRY(file_write_text(run_folder_file(folder, "job.cfg"), &text));
    return folder_create(run_folder_file(folder, "logs"));
}
