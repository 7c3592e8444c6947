#include "orchestrator/output/run_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/shards.h"
#include "orchestrator/output/checkpoint_files.h"

static const char CLAIMS[] = ".written", LOCK[] = ".lock";
// What training writes, and then what other commands add.
static const char *const own_files[] = {"metrics.jsonl",    "job.cfg",    "weights.safetensors",
                                        "best.safetensors", "model.onnx", "model.onnx.data",
                                        "summary.json",     "eval.json",  "report.html"};
enum { TRAINING_FILES = 7 };

static bool same_file(const char *a, const char *b) {
    struct stat first, second;
    return a && !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static Error *take_lock(RunFolder *folder) {
    enum { MOST_TRIES = 20, PAUSE_MICROSECONDS = 100000 };
    const char *path = run_folder_file(folder, LOCK);
    folder->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (folder->lock < 0) return error_input("cannot write in %s: %s", folder->path, strerror(errno));
    // The ranks of a job that was just killed may take a moment to go. A file system without locks cannot tell.
    for (int tries = 0; flock(folder->lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; tries++) {
        if (tries == MOST_TRIES)
            return error_input("%s is in use by another job; wait for it, or choose another folder", folder->path);
        usleep(PAUSE_MICROSECONDS);
    }
    return NULL;
}

static Strings starting_files(Arena *arena, const Job *job) {
    Shards shards = {0};
    if (job->model.weights) error_free(shards_open(arena, job->model.weights, &shards)); // loading them will tell
    LIST_PUSH(arena, shards.paths, job->model.file);
    return shards.paths;
}

static bool is_among(const Strings *files, const char *path) {
    for (int i = 0; i < files->count; i++)
        if (same_file(files->items[i], path)) return true;
    return false;
}

static Error *check_contents(RunFolder *folder, const Job *job, Intent intent) {
    bool holds_run = file_exists(run_folder_file(folder, CLAIMS)) && file_exists(run_folder_file(folder, "job.cfg"));
    holds_run |= file_exists(run_folder_file(folder, "metrics.jsonl")) &&
                 file_exists(run_folder_file(folder, "logs/rank-0.log"));
    holds_run |= checkpoint_steps(&folder->arena, run_folder_file(folder, "checkpoints")).count > 0;
    Strings sources = starting_files(&folder->arena, job);
    for (int i = 0; i < TRAINING_FILES; i++) {
        const char *path = run_folder_file(folder, own_files[i]);
        if (is_among(&sources, path))
            return error_input("the run would write over %s, which it starts from; choose another folder", path);
        if (!holds_run && file_exists(path))
            return error_input("the run would write over %s, which is not from an earlier run; choose another folder",
                               path);
    }
    if (!holds_run || intent != INTENT_NEW) return NULL;
    return error_input(
        "%s holds a run; add --resume to continue it or --overwrite to replace it, or choose another folder",
        folder->path);
}

Error *run_folder_open(RunFolder *folder, const Job *job, Intent intent) {
    *folder = (RunFolder){.path = job->output.dir, .lock = -1};
    Error *error = folder_create(folder->path);
    if (!error) error = take_lock(folder);
    return job_blame(job, "output.dir", error ? error : check_contents(folder, job, intent));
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
    if (descriptor >= 0) close(descriptor);
    arena_free(&arena);
    return error;
}

static void remove_own(RunFolder *folder, const char *name) {
    const char *path = run_folder_file(folder, name);
    unlink(path);
    unlink(arena_format(&folder->arena, "%s.part", path));
    if (strchr(name, '/')) rmdir(path_folder(&folder->arena, path)); // stays if anything else is in it
}

static void remove_run(RunFolder *folder) {
    char line[1024];
    FILE *claims = fopen(run_folder_file(folder, CLAIMS), "re");
    while (claims && fgets(line, sizeof line, claims)) {
        line[strcspn(line, "\n")] = '\0';
        if (line[0] && line[0] != '/' && !strstr(line, "../")) remove_own(folder, line);
    }
    if (claims) fclose(claims);
    for (int rank = 0; !unlink(arena_format(&folder->arena, "%s/logs/rank-%d.log", folder->path, rank));) rank++;
    for (int i = 0; i < COUNT_OF(own_files); i++) remove_own(folder, own_files[i]);
    remove_own(folder, CLAIMS);
}

Error *run_folder_rewind(RunFolder *folder, const Job *job, int64_t step) {
    checkpoints_remove_after(run_folder_file(folder, "checkpoints"), step);
    if (!step) remove_run(folder);
    TRY(run_folder_claim(folder->path, "job.cfg"));
    Text text = {0};
    job_write(job, &text);
    TRY(file_write_text(run_folder_file(folder, "job.cfg"), &text));
    return folder_create(run_folder_file(folder, "logs"));
}
