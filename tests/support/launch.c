#include "tests/support/launch.h"

#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/npy.h"
#include "base/text.h"
#include "tests/support/onnx_text.h"

// For a bare mpirun: defaults, which a test's own setenv overrides. Open MPI 4 and 5 each ignore the other's variables.
// A lone tutti and launch/train get none of them, since they must work in the environment that users have.
static const char *const mpirun_environment[][2] = {
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    {"OMPI_MCA_orte_execute_quiet", "1"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
    {"PRTE_MCA_odls_base_sigkill_timeout", "0"},
    // The first two are what the manual asks for, and the others save time. The ranks do not inherit this one.
    {"HWLOC_COMPONENTS", "-gl,-opencl,-pci,-linuxio"},
};

static const char *variable(const char *name) { return getenv(name) ? getenv(name) : ""; }

static void set_environment(int ranks, const char *scratch) {
    setenv("TUTTI_VERIFY", "1", 0);
    if (ranks > 1)
        for (int i = 0; i < COUNT_OF(mpirun_environment); i++)
            setenv(mpirun_environment[i][0], mpirun_environment[i][1], 0);
    // Launches that share a temporary folder race to remove it, and killed ranks leave their segments behind.
    setenv("TMPDIR", scratch, 1);
    setenv("OMPI_MCA_btl_vader_backing_directory", scratch, 1);
    // TUTTI_UNDER_TEST is the path of another build's command, which is to be named tutti too.
    const char *other = getenv("TUTTI_UNDER_TEST"),
               *folder = other ? path_folder(test_arena(), other) : TUTTI_BINARY_DIR;
    setenv("PATH", arena_format(test_arena(), "%s:%s/tests:%s", folder, TUTTI_BINARY_DIR, variable("PATH")), 1);
    // Open MPI leaks.
    setenv("ASAN_OPTIONS", arena_format(test_arena(), "%s:detect_leaks=0", variable("ASAN_OPTIONS")), 1);
}

static Started start(int ranks, const char *mpirun_flags, const char *format, va_list arguments) {
    static int launches;
    Arena *arena = test_arena();
    Text command = {0};
    text_add_list(&command, format, arguments);
    Started started = {arena_format(arena, "(%d ranks) %s", ranks, command.chars),
                       arena_format(arena, "launch-%d", launches++)};
    const char *scratch = test_path(started.stem);
    assert_ok(folder_create(scratch));
    test_text_file(
        path_join(arena, started.stem, "script"),
        arena_format(arena, "unset HWLOC_COMPONENTS\nRANK=${OMPI_COMM_WORLD_RANK:-0}\necho $$ >%s/$RANK\nexec env %s\n",
                     started.stem, command.chars));
    text_free(&command);
    const char *launcher =
        ranks == 1 ? ""
                   : arena_format(arena, "mpirun --allow-run-as-root --oversubscribe --bind-to none -n %d %s", ranks,
                                  mpirun_flags ? mpirun_flags : "");
    const char *line = arena_format(arena, "exec timeout -k 5 %d %s sh %s/script </dev/null >%s/out 2>%s/err",
                                    LAUNCH_SECONDS, launcher, started.stem, started.stem, started.stem);
    started.process = fork();
    cr_assert_geq(started.process, 0);
    if (started.process) return started;
    set_environment(ranks, scratch);
    if (!chdir(test_path("."))) execlp("sh", "sh", "-c", line, NULL);
    _exit(127);
}

Started test_start(int ranks, const char *mpirun_flags, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Started started = start(ranks, mpirun_flags, format, arguments);
    va_end(arguments);
    return started;
}

static const char *read_stream(Started started, const char *name) {
    return test_read(test_path(path_join(test_arena(), started.stem, name)), NULL);
}

Outcome test_finish(Started started) {
    int status;
    cr_assert_eq(waitpid(started.process, &status, 0), started.process);
    return (Outcome){started.command, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     read_stream(started, "out"), read_stream(started, "err")};
}

Outcome test_run(int ranks, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Started started = start(ranks, NULL, format, arguments);
    va_end(arguments);
    return test_finish(started);
}

static bool file_holds(const char *path, const char *words) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char *text = NULL;
    size_t size = 0;
    bool holds = getdelim(&text, &size, '\0', file) > 0 && strstr(text, words);
    free(text);
    fclose(file);
    return holds;
}

void test_await(const char *name, const char *words) {
    const char *path = test_path(name);
    for (double end = clock_seconds() + LAUNCH_SECONDS; !file_holds(path, words); usleep(5000))
        if (clock_seconds() > end) cr_assert_fail("%s never came to hold \"%s\"", name, words);
}

pid_t test_rank_process(Started started, int rank) {
    const char *name = arena_format(test_arena(), "%s/%d", started.stem, rank);
    test_await(name, "\n");
    long process = strtol(test_read(test_path(name), NULL), NULL, 10);
    cr_assert_gt(process, 1);
    return (pid_t)process;
}

int test_listen_on_port_6006(void) {
    if (unshare(CLONE_NEWNET)) cr_skip_test("namespaces cannot be made here: %s", strerror(errno));
    assert_status(test_run(1, "ip link set lo up"), 0);
    int server = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(6006), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    cr_assert_eq(bind(server, (struct sockaddr *)&address, sizeof address), 0);
    cr_assert_eq(listen(server, 8), 0);
    return server;
}

void assert_status(Outcome outcome, int status) {
    cr_assert_eq(outcome.status, status, "%s: status %d, not %d\n%.800s", outcome.command, outcome.status, status,
                 outcome.err);
}

void expect_one_error_with(Outcome outcome, int status, const char *const *words) {
    const char *message = strstr(outcome.err, "tutti: error:");
    if (outcome.status != status || !message || strstr(message + 1, "tutti: error:")) {
        cr_expect_fail("%s: wanted status %d and one error, but got %d and\n%.800s", outcome.command, status,
                       outcome.status, outcome.err);
        return;
    }
    const char *line = arena_format(test_arena(), "%.*s", (int)strcspn(message, "\n"), message);
    for (; *words; words++) cr_expect(strstr(line, *words), "%s: \"%s\" is not in: %s", outcome.command, *words, line);
}

static void write_samples(const TestStream *stream, const char *suffix, int samples) {
    Shape shape = shape_insert(stream->sample, 0, samples);
    int64_t count = shape_count(shape), *classes = ARENA_NEW(test_arena(), int64_t, count);
    const char *path = test_path(arena_format(test_arena(), "%s%s.npy", stream->name, suffix));
    for (int64_t i = 0; i < count && stream->classes; i++) classes[i] = test_below(stream->classes);
    assert_ok(stream->classes ? npy_save(path, DTYPE_I64, shape, classes)
                              : npy_save(path, DTYPE_F32, shape, test_floats(count)));
}

void test_job_files(const TestJob *job) {
    test_model("model.onnx", job->model);
    Text text = {0};
    text_add(&text, "model = { file = \"model.onnx\"; };\ndata = { streams = (");
    for (int i = 0; i < COUNT_OF(job->streams) && job->streams[i].name; i++) {
        const char *name = job->streams[i].name;
        write_samples(&job->streams[i], "", job->samples ? job->samples : 48);
        write_samples(&job->streams[i], "-eval", TEST_EVAL_SAMPLES);
        text_add(&text, "%s\n  { name = \"%s\"; train = \"%s.npy\"; eval = \"%s-eval.npy\"; }", i ? "," : "", name,
                 name, name);
    }
    text_add(&text,
             "\n); };\nloss = { %s };\noptimizer = { kind = \"adamw\"; lr = 0.01; };\n"
             "batch = { global = 16; micro = 2; };\ntrain = { steps = 4; };\nparallel = { threads = 1; };\n"
             "output = { dir = \"run\"; };\n",
             job->loss);
    test_text_file("job.cfg", text.chars);
    text_free(&text);
}
