// A program of somebody else's that calls libtutti, on the PERCEPTRON job's files.
// Usage: library_check SCENARIO [KEY=VALUE]...
#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "orchestrator/tutti.h"
#include "tests/programs/check.h"

enum {
    FEATURES = 6,
    TRAIN_SAMPLES = 48,
    EVAL_SAMPLES = 11,
    BATCH = 16,
    TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW
};

static MPI_Comm communicator;
static int rank, ranks;
static char **settings;
static pthread_t main_thread;

static struct {
    float x[TRAIN_SAMPLES][FEATURES];
    int64_t labels[TRAIN_SAMPLES];
} data[2];

#define EXPECT(run, call, status) CHECK((call) == (status), "%s", tutti_message(run))
#define OK(run, call) EXPECT(run, call, TUTTI_OK)
#define REFUSED(run, call, words)                                                                                      \
    CHECK((call) == TUTTI_BAD_INPUT && strstr(tutti_message(run), words), "\"%s\"", tutti_message(run))

// A .npy file ends with its values.
static void load(const char *name, void *values, size_t bytes) {
    FILE *file = fopen(name, "rb");
    CHECK(file && !fseek(file, -(long)bytes, SEEK_END) && fread(values, bytes, 1, file), "%s", name);
    fclose(file);
}

// Parts are uneven, and of several ranks the first has none.
static int64_t first_row(int of, int64_t rows) {
    return of == ranks ? rows : rows * (of - 1) * (of - 1) / ((int64_t)ranks * ranks) * (of > 0);
}
static int64_t own_rows(int64_t rows) { return first_row(rank + 1, rows) - first_row(rank, rows); }

static tutti_run *create(void) {
    tutti_run *run = tutti_create(communicator);
    for (char **setting = settings; *setting; setting++) OK(run, tutti_set(run, *setting));
    return run;
}

static void feed(tutti_run *run, tutti_split split, int64_t rows) {
    int64_t first = first_row(rank, rows), own = own_rows(rows);
    OK(run,
       tutti_feed_memory(run, "x", split, &(tutti_array){data[split].x[first], TUTTI_FLOAT32, 2, {own, FEATURES}}));
    OK(run, tutti_feed_memory(run, "label", split, &(tutti_array){data[split].labels + first, TUTTI_INT64, 1, {own}}));
}

static void finish(tutti_run *run) {
    while (tutti_about(run)->step < tutti_about(run)->steps) OK(run, tutti_step(run));
    OK(run, tutti_save(run));
}

// As NAME-RANK, with the shape on the first line.
static void dump(const char *name, const tutti_array *array) {
    char path[64];
    snprintf(path, sizeof path, "%s-%d", name, rank);
    FILE *file = fopen(path, "wb");
    CHECK(file && array->type == TUTTI_FLOAT32, "%s", path);
    size_t count = 1;
    for (int i = 0; i < array->axes; count *= (size_t)array->shape[i++]) fprintf(file, "%d,", (int)array->shape[i]);
    fputc('\n', file);
    CHECK(fwrite(array->values, sizeof(float), count, file) == count && !fclose(file), "%s", path);
}

static void from_memory(void) {
    tutti_run *run = create();
    feed(run, TUTTI_SPLIT_TRAIN, TRAIN_SAMPLES);
    feed(run, TUTTI_SPLIT_EVAL, EVAL_SAMPLES);
    OK(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN));
    finish(run);
    tutti_close(run);
}

static int read_as_doubles(void *context, const int64_t *rows, int64_t count, void *values) {
    CHECK(pthread_equal(pthread_self(), main_thread) && fegetround() == FE_UPWARD, "not in the caller's state");
    for (int64_t i = 0; i < count * FEATURES; i++) {
        CHECK(rows[i / FEATURES] >= 0 && rows[i / FEATURES] < own_rows(TRAIN_SAMPLES), "a row of another rank");
        ((double *)values)[i] = data[0].x[first_row(rank, TRAIN_SAMPLES) + rows[i / FEATURES]][i % FEATURES];
    }
    return *(const int *)context;
}

static tutti_run *open_with_callback(int *code, tutti_mode mode) {
    tutti_run *run = create();
    tutti_array samples = {NULL, TUTTI_FLOAT64, 3, {own_rows(TRAIN_SAMPLES), 2, FEATURES / 2}};
    OK(run, tutti_feed_callback(run, "x", TUTTI_SPLIT_TRAIN, &samples, read_as_doubles, code));
    OK(run, tutti_open(run, "job.cfg", mode));
    return run;
}

// The labels and the eval split stay in their files.
static void from_callback(void) {
    tutti_run *run = open_with_callback(&(int){0}, TUTTI_MODE_TRAIN);
    finish(run);
    tutti_close(run);
}

static void one_batch_at_a_time(void) {
    tutti_run *run = create();
    feed(run, TUTTI_SPLIT_TRAIN, BATCH);
    OK(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN));
    for (int first = BATCH; first <= TRAIN_SAMPLES; first += BATCH) {
        OK(run, tutti_step(run));
        memmove(data[0].x, data[0].x + first % TRAIN_SAMPLES, BATCH * sizeof *data[0].x);
        memmove(data[0].labels, data[0].labels + first % TRAIN_SAMPLES, BATCH * sizeof *data[0].labels);
    }
    OK(run, tutti_save(run));
    tutti_close(run);
}

static void with_interruptions(void) {
    int code = 0;
    tutti_run *run = open_with_callback(&code, TUTTI_MODE_TRAIN);
    OK(run, tutti_save(run));
    if (rank == ranks - 1) tutti_request_stop(run);
    EXPECT(run, tutti_step(run), TUTTI_STOPPED);
    OK(run, tutti_evaluate(run));
    CHECK(tutti_about(run)->eval_step == 1 && tutti_about(run)->eval_loss > 0, "no scores");
    OK(run, tutti_step(run));
    code = rank == ranks - 1 ? 7 : 0;
    EXPECT(run, tutti_step(run), TUTTI_FAILURE);
    CHECK(strstr(tutti_message(run), "step 3: the callback that feeds \"x\" returned 7"), "%s", tutti_message(run));
    REFUSED(run, tutti_step(run), "TUTTI_MODE_RESUME");
    tutti_close(run);

    code = 0;
    run = open_with_callback(&code, TUTTI_MODE_RESUME);
    CHECK(tutti_about(run)->step == 2, "the failure lost a step");
    OK(run, tutti_step(run));
    const char *obstacle = "fed/checkpoints/step-000000003";
    CHECK(rank || !mknod(obstacle, S_IFREG | 0600, 0), "%s", obstacle);
    for (int tries = 0; tries < 2; tries++) EXPECT(run, tutti_checkpoint(run), TUTTI_FAILURE);
    CHECK(rank || !remove(obstacle), "%s", obstacle);
    OK(run, tutti_checkpoint(run));
    tutti_close(run);

    run = open_with_callback(&code, TUTTI_MODE_RESUME);
    CHECK(tutti_about(run)->step == 3, "the checkpoint is missing");
    finish(run);
    REFUSED(run, tutti_step(run), "train.steps");
    tutti_close(run);
}

static void reading(void) {
    tutti_array array;
    tutti_run *run = create();
    OK(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN));
    REFUSED(run, tutti_read_anchor(run, "a2", &array), "kept no step");
    finish(run);
    OK(run, tutti_read_weight(run, "w3", &array));
    dump("w3", &array);
    OK(run, tutti_read_anchor(run, "a2", &array));
    dump("a2", &array);
    OK(run, tutti_read_anchor(run, "grad:w3", &array));
    dump("sum", &array);
    REFUSED(run, tutti_read_weight(run, "W3", &array), "nearest is \"w3\"");
    REFUSED(run, tutti_read_anchor(run, "h1", &array), "no anchor \"h1\"");
    REFUSED(run, tutti_read_weight(run, rank == ranks - 1 ? NULL : "w3", &array), "NULL");
    OK(run, tutti_read_output(run, "y", rank, EVAL_SAMPLES - 2 * rank, &array));
    dump("y-in-training", &array);

    tutti_run *second = create(); // while the first is open
    feed(second, TUTTI_SPLIT_EVAL, EVAL_SAMPLES);
    OK(second, tutti_open(second, "job.cfg", TUTTI_MODE_PREDICT));
    OK(second, tutti_read_output(second, "y", rank, EVAL_SAMPLES - 2 * rank, &array));
    dump("y", &array);
    REFUSED(second, tutti_read_output(second, "y", 0, rank == ranks - 1 ? 12 : 0, &array), "11 eval samples");
    REFUSED(second, tutti_read_output(second, "z", 0, 1, &array), "no output \"z\"");
    REFUSED(second, tutti_step(second), "opened to predict");
    tutti_close(run);
    tutti_close(second);
}

// The last rank alone makes each mistake, and every rank must hear of it.
static void mistakes(void) {
    static const struct {
        const char *stream, *words;
        tutti_array samples;
    } cases[] = {
        {"x", "NULL to read them from", {NULL, TUTTI_FLOAT32, 2, {4, FEATURES}}},
        {"x", "9 is not a tutti_type", {data, (tutti_type)9, 2, {4, FEATURES}}},
        {"x", "has 0 axes", {data, TUTTI_FLOAT32, 0}},
        {"x", "no array has the shape [-4,6]", {data, TUTTI_FLOAT32, 2, {-4, FEATURES}}},
        {"x", "feeds \"x\" (train, float32 [5])", {data, TUTTI_FLOAT32, 2, {4, 5}}},
        {"z", "feeds \"z\"", {data, TUTTI_FLOAT32, 2, {4, FEATURES}}},
        {NULL, "an argument is NULL", {data, TUTTI_FLOAT32, 2, {4, FEATURES}}},
        {"x", "the fed data (stream \"x\") gives 4", {data, TUTTI_FLOAT32, 2, {4, FEATURES}}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        tutti_run *run = create();
        tutti_array none = {NULL, TUTTI_FLOAT32, 2, {0, FEATURES}};
        bool errs = rank == ranks - 1;
        tutti_feed_memory(run, errs ? cases[i].stream : "x", TUTTI_SPLIT_TRAIN, errs ? &cases[i].samples : &none);
        REFUSED(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN), cases[i].words);
        REFUSED(run, tutti_step(run), "not open");
        REFUSED(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN), "called already");
        tutti_close(run);
    }
    tutti_run *run = create();
    OK(run, tutti_feed_memory(run, "lable", TUTTI_SPLIT_TRAIN, &(tutti_array){data, TUTTI_INT64, 1, {1}}));
    REFUSED(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN), "nearest is \"label\"");
    tutti_close(run);

    run = create();
    data[0].x[TRAIN_SAMPLES - 1][2] = NAN;
    feed(run, TUTTI_SPLIT_TRAIN, TRAIN_SAMPLES);
    OK(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN));
    REFUSED(run, tutti_set(run, "optimizer.lr=1"), "called already");
    while (tutti_step(run) == TUTTI_OK) continue;
    CHECK(strstr(tutti_message(run), "sample 47 holds NaN at element 2"), "%s", tutti_message(run));
    tutti_close(run);
}

static void expect_no_open(MPI_Comm other, const char *words) {
    tutti_run *run = tutti_create(other);
    REFUSED(run, tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN), words);
    tutti_close(run);
}

// Runs in a program that traps, rounds upward, writes decimal commas, and waits for any message on the communicator.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): a failed check ends the program without waiting
static void run_as_guest(void (*scenario)(void)) {
    MPI_Request listening;
    int heard, done;
    MPI_Comm_rank(communicator, &rank);
    MPI_Comm_size(communicator, &ranks);
    MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &listening);
    CHECK(setlocale(LC_NUMERIC, "commas"), "LOCPATH has no such locale");
    fesetround(FE_UPWARD);
    feenableexcept(TRAPS); // where the CPU can
    int traps = fegetexcept();
    scenario();
    CHECK(fegetround() == FE_UPWARD && fegetexcept() == traps && *localeconv()->decimal_point == ',', "state is lost");
    fesetenv(FE_DFL_ENV);
    MPI_Test(&listening, &done, MPI_STATUS_IGNORE);
    CHECK(!done, "a message of tutti's reached the program");
    MPI_Cancel(&listening);
    MPI_Wait(&listening, MPI_STATUS_IGNORE);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {{"memory", from_memory},
                     {"callback", from_callback},
                     {"batches", one_batch_at_a_time},
                     {"interruptions", with_interruptions},
                     {"reading", reading},
                     {"mistakes", mistakes}};
    void (*scenario)(void) = NULL;
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios && argc > 1; i++)
        if (!strcmp(argv[1], scenarios[i].name)) scenario = scenarios[i].run;
    CHECK(scenario, "no such scenario");
    settings = argv + 2;
    main_thread = pthread_self();
    load("x.npy", data[0].x, TRAIN_SAMPLES * sizeof *data[0].x);
    load("x-eval.npy", data[1].x, EVAL_SAMPLES * sizeof *data[1].x);
    load("label.npy", data[0].labels, TRAIN_SAMPLES * sizeof *data[0].labels);
    load("label-eval.npy", data[1].labels, EVAL_SAMPLES * sizeof *data[1].labels);

    int provided, outer;
    expect_no_open(MPI_COMM_WORLD, "MPI is not running");
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    unsetenv("HWLOC_COMPONENTS"); // MPI needs it, and tutti must not
    // The world's first rank stays out, and the others join in reverse.
    MPI_Comm_rank(MPI_COMM_WORLD, &outer);
    MPI_Comm_split(MPI_COMM_WORLD, outer ? 0 : MPI_UNDEFINED, -outer, &communicator);
    if (outer)
        run_as_guest(scenario);
    else
        expect_no_open(communicator, "MPI_COMM_NULL");
    MPI_Finalize();
    return 0;
}
