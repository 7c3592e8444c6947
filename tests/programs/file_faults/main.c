// Fails each file call of a run's launches in turn. After each failure the finished work must still be there, and the
// launch, tried again, must leave what it leaves when nothing fails. It takes job.cfg, whose model has the tensors y,
// b1 and b2.
//
// Usage: file_faults_check FAILING_RANK once|lasting ROUNDS STRIDE
// Calls fail with EIO, ESTALE and ENOSPC in rotation, so in three rounds each call meets each. A stride above 1 skips
// calls.
#include <errno.h>
#include <ftw.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/output/checkpoint_files.h"
#include "orchestrator/tutti.h"
#include "tests/programs/check.h"
#include "tests/programs/file_faults/injection.h"

typedef struct Launch {
    tutti_mode mode;
    int64_t steps;
    int64_t stop_after; // or 0 to finish
} Launch;

static const Launch launches[] = {
    {TUTTI_MODE_TRAIN, .steps = 3, .stop_after = 2},
    {TUTTI_MODE_RESUME, .steps = 3},
    {TUTTI_MODE_RESUME, .steps = 5, .stop_after = 4}, // lengthens a finished run
    {TUTTI_MODE_EVALUATE, .steps = 5},
};

// With one checkpoint kept, there is no second to fall back on.
static const char *const settings[] = {
    "output.checkpoint_every=1",
    "output.keep_checkpoints=1",
    "output.tensorboard=true",
    "train.eval_every=1",
    "batch.global=8",
    "batch.micro=4",
    "data.shuffle=false",
    "anchors=({name = \"y\"; kind = \"all\";}, {name = \"b1\"; kind = \"sum\";}, {name = \"b2\"; kind = \"final\";})"};

static const char *const compared[] = {"weights.safetensors", "best.safetensors", "model.onnx",     "eval.json",
                                       "metrics.jsonl",       "anchors/y.npy",    "anchors/b1.npy", "anchors/b2.npy"};

static Arena arena;
static int rank;

static tutti_status train(tutti_run *run, const Launch *launch) {
    const tutti_facts *facts = tutti_about(run);
    tutti_status status = TUTTI_OK;
    while (!status && facts->step < (launch->stop_after ? launch->stop_after : launch->steps)) {
        if (facts->step + 1 == launch->stop_after) tutti_request_stop(run);
        status = tutti_step(run);
    }
    if (status == TUTTI_STOPPED) return TUTTI_OK;
    return status || launch->stop_after ? status : tutti_save(run);
}

static tutti_status start(const Launch *launch, tutti_mode mode, const char **message) {
    tutti_run *run = tutti_create(MPI_COMM_WORLD);
    for (int i = 0; i < COUNT_OF(settings); i++) tutti_set(run, settings[i]);
    tutti_set(run, arena_format(&arena, "train.steps=%d", (int)launch->steps));
    tutti_status status = tutti_open(run, "job.cfg", mode);
    if (!status) status = mode == TUTTI_MODE_EVALUATE ? tutti_evaluate(run) : train(run, launch);
    *message = arena_format(&arena, "%s", tutti_message(run));
    tutti_close(run);
    return status;
}

// NULL where it is absent.
static char *contents(const char *folder, const char *name, int64_t *bytes) {
    char *text;
    check_ok(file_read_if_present(&arena, path_join(&arena, folder, name), INT32_MAX, &text, bytes));
    return text;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void copy_folder(const char *from, const char *to) {
    Strings names;
    check_ok(folder_create(to));
    check_ok(folder_list(&arena, from, &names));
    for (int i = 0; i < names.count; i++) {
        const char *source = path_join(&arena, from, names.items[i]), *target = path_join(&arena, to, names.items[i]);
        struct stat status;
        int64_t bytes;
        CHECK(!stat(source, &status), "%s", source);
        const char *text = S_ISDIR(status.st_mode) ? NULL : contents(from, names.items[i], &bytes);
        if (text)
            check_ok(file_write_whole(target, text, bytes));
        else
            copy_folder(source, target);
    }
}

static void replace_folder(const char *from, const char *to) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (!rank) nftw(to, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    if (!rank) copy_folder(from, to);
    MPI_Barrier(MPI_COMM_WORLD);
}

static int64_t newest_checkpoint(const char *folder) {
    Steps steps;
    check_ok(checkpoint_steps(&arena, path_join(&arena, folder, "checkpoints"), &steps));
    return steps.count ? steps.items[0] : 0;
}

// Times differ from launch to launch, and end their lines.
static char *without_times(const char *folder) {
    int64_t bytes;
    Text kept = {0};
    for (char *rest = contents(folder, "metrics.jsonl", &bytes); rest && *rest;) {
        char *line = strsep(&rest, "\n"), *times = strstr(line, "\"step_ms\"");
        text_add(&kept, "%.*s\n", (int)(times ? times - line : (int64_t)strlen(line)), line);
    }
    return arena_take_text(&arena, &kept);
}

static bool is_same(const char *one, const char *other, const char *name) {
    if (!strcmp(name, "metrics.jsonl")) return !strcmp(without_times(one), without_times(other));
    int64_t bytes, other_bytes;
    const char *text = contents(one, name, &bytes), *other_text = contents(other, name, &other_bytes);
    if (!text || !other_text) return text == other_text;
    return bytes == other_bytes && !memcmp(text, other_text, (size_t)bytes);
}

static void check_nothing_lost(const char *fault) {
    int64_t bytes;
    const char *metrics = without_times("run"), *earlier = without_times("before");
    CHECK(newest_checkpoint("run") >= newest_checkpoint("before"), "%s: a checkpoint was lost", fault);
    CHECK(!strncmp(metrics, earlier, strlen(earlier)), "%s: metrics were lost", fault);
    bool is_absent = !contents("run", "weights.safetensors", &bytes);
    CHECK(is_absent || is_same("run", "before", "weights.safetensors") ||
              is_same("run", "after", "weights.safetensors"),
          "%s: weights.safetensors is of no step", fault);
}

static void check_as_unbroken(const char *fault) {
    for (int i = 0; i < COUNT_OF(compared); i++)
        CHECK(is_same("run", "after", compared[i]), "%s: %s differs", fault, compared[i]);
    CHECK(newest_checkpoint("run") == newest_checkpoint("after"), "%s: the last checkpoint differs", fault);
}

// Returns whether the launch made that many calls.
static bool try_with_fault(const Launch *launch, Fault fault, int failing_rank) {
    const char *message;
    replace_folder("before", "run");
    if (rank == failing_rank) fault_arm(fault);
    tutti_status status = start(launch, launch->mode, &message);
    char call[256];
    const char *failed = fault_disarm();
    snprintf(call, sizeof call, "%s", failed ? failed : "");
    MPI_Bcast(call, sizeof call, MPI_CHAR, failing_rank, MPI_COMM_WORLD);
    const char *name = arena_format(&arena, "launch %d, call %d, %s", (int)(launch - launches), fault.call, call);
    CHECK(!status || (status == TUTTI_FAILURE && strstr(message, strerror(fault.reason))), "%s: status %d: %s", name,
          status, message);
    if (!rank) check_nothing_lost(name);
    MPI_Barrier(MPI_COMM_WORLD);
    if (status) status = start(launch, launch->mode == TUTTI_MODE_TRAIN ? TUTTI_MODE_RESUME : launch->mode, &message);
    CHECK(!status, "%s: the next try failed: %s", name, message);
    if (!rank) check_as_unbroken(name);
    arena_free(&arena);
    return call[0];
}

static void try_each_call(const Launch *launch, int failing_rank, bool lasts, int round, int stride) {
    static const int reasons[] = {EIO, ESTALE, ENOSPC};
    int tries = 0;
    for (bool was_met = true; was_met; tries++) {
        Fault fault = {
            .call = 1 + tries * stride, .reason = reasons[(tries + round) % COUNT_OF(reasons)], .lasts = lasts};
        was_met = try_with_fault(launch, fault, failing_rank);
    }
    CHECK(tries > 3, "only %d calls were met", tries);
    if (!rank) printf("launch %d: %d calls failed\n", (int)(launch - launches), tries - 1);
}

int main(int argc, char **argv) {
    CHECK(argc == 5, "usage: file_faults_check FAILING_RANK once|lasting ROUNDS STRIDE");
    int failing_rank = (int)strtol(argv[1], NULL, 10), threads;
    int rounds = (int)strtol(argv[3], NULL, 10), stride = (int)strtol(argv[4], NULL, 10);
    bool lasts = !strcmp(argv[2], "lasting");
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (const Launch *launch = launches; launch < launches + COUNT_OF(launches); launch++) {
        const char *message;
        replace_folder("run", "before");
        CHECK(!start(launch, launch->mode, &message), "%s", message);
        replace_folder("run", "after");
        for (int round = 0; round < rounds; round++) try_each_call(launch, failing_rank, lasts, round, stride);
    }
    MPI_Finalize();
    return 0;
}
