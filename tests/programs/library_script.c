// Makes the calls of libtutti that its arguments name, one after another, on job.cfg. Rank 0 prints the warnings.
//
//     KEY=VALUE              tutti_set
//     train, resume, infer   tutti_open
//     step, checkpoint, save, predict
//     scale:NAME             reads the weight, and writes it back with each copy G times -(G + 1) / 2
//                            (a grouped weight is NAME*)
//     writes:N               expects that many in the facts
//     output:FILE            rank 0 writes the eval samples' "y", and each rank compares its model's copy with that
//     mistakes               on the PERCEPTRON job
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "orchestrator/tutti.h"
#include "tests/programs/check.h"

enum { EVAL_SAMPLES = 11 };

static tutti_run *run;
static tutti_model *model;
static int rank, ranks;

#define OK(call) CHECK((call) == TUTTI_OK, "%s", tutti_message(run))
#define REFUSED(call, words)                                                                                           \
    CHECK((call) == TUTTI_BAD_INPUT && strstr(tutti_message(run), words), "\"%s\"", tutti_message(run))

static size_t elements_of(const tutti_array *array) {
    size_t count = 1;
    for (int i = 0; i < array->axes; i++) count *= (size_t)array->shape[i];
    return count;
}

static void scale(char *name) {
    char *star = strchr(name, '*');
    if (star) *star = '\0';
    tutti_array array;
    OK(tutti_read_weight(run, name, &array));
    size_t count = elements_of(&array), per_copy = star ? count / (size_t)array.shape[0] : count;
    float *values = calloc(count, sizeof *values);
    CHECK(values, "no memory");
    for (size_t i = 0; i < count; i++) {
        size_t copy = i / per_copy;
        values[i] = ((const float *)array.values)[i] * (float)(copy + 1) / -2;
    }
    array.values = values;
    OK(tutti_write_weight(run, name, rank % 2 ? NULL : &array));
    OK(tutti_read_weight(run, name, &array));
    CHECK(!memcmp(array.values, values, count * sizeof *values), "\"%s\" reads back otherwise", name);
    free(values);
}

// A .npy file ends with its values.
static void *load_input(const tutti_port *port) {
    char name[64];
    size_t bytes = (size_t)(EVAL_SAMPLES * port->row_elements) * (port->type == TUTTI_INT64 ? 8 : 4);
    snprintf(name, sizeof name, "%s-eval.npy", port->name);
    FILE *file = fopen(name, "rb");
    void *values = malloc(bytes);
    CHECK(file && values && !fseek(file, -(long)bytes, SEEK_END) && fread(values, bytes, 1, file), "%s", name);
    fclose(file);
    return values;
}

static void compare_with_copy(const tutti_array *rows) {
    OK(tutti_copy_model(run, &model));
    const tutti_port *port = tutti_model_input(model, 0);
    tutti_array input = {load_input(port), port->type, port->axes};
    memcpy(input.shape, port->shape, sizeof input.shape);
    input.shape[0] = EVAL_SAMPLES;
    size_t count = elements_of(rows);
    tutti_buffer outputs[2] = {{calloc(count, sizeof(float)), TUTTI_FLOAT32, (int64_t)count}};
    int output_count = tutti_model_output(model, 1) ? 2 : 1;
    CHECK(!tutti_model_run(model, &input, 1, outputs, output_count), "%s", tutti_model_message(model));
    CHECK(!memcmp(outputs[0].values, rows->values, count * sizeof(float)), "the copy gives other rows");
    free(outputs[0].values);
    free((void *)input.values);
}

static void output(const char *path) {
    tutti_array rows;
    OK(tutti_read_output(run, "y", 0, EVAL_SAMPLES, &rows));
    compare_with_copy(&rows);
    if (rank) return;
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(rows.values, sizeof(float), elements_of(&rows), file) && !fclose(file), "%s", path);
}

static void mistakes(void) {
    bool errs = rank == ranks - 1;
    const float good[3] = {1, 2, 3}, other[3] = {1, 2, 4}, bad[3] = {1, NAN, 3};
    const tutti_array right = {good, TUTTI_FLOAT32, 1, {3}};
    const struct {
        const char *name, *words;
        tutti_array array;
    } cases[] = {
        {"B3", "nearest is \"b3\"", right},
        {NULL, "the name is NULL", right},
        {"b3", "float32[2], and the weight is floats of [3]", {good, TUTTI_FLOAT32, 1, {2}}},
        {"b3", "int32[3]", {good, TUTTI_INT32, 1, {3}}},
        {"b3", "no weight has 9 axes", {good, TUTTI_FLOAT32, 9}},
        {"b3", "the values are NULL", {NULL, TUTTI_FLOAT32, 1, {3}}},
        {"b3", "element 1 is nan", {bad, TUTTI_FLOAT32, 1, {3}}},
        {"b3", "other values", {other, TUTTI_FLOAT32, 1, {3}}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        REFUSED(tutti_write_weight(run, errs ? cases[i].name : "b3", errs ? &cases[i].array : &right), cases[i].words);
    REFUSED(tutti_write_weight(run, "b3", rank ? &right : NULL), "rank 0 gives no values");
    REFUSED(tutti_write_weight(run, errs ? "b2" : "b3", errs ? NULL : &right), "another weight");
    REFUSED(tutti_copy_model(run, errs ? NULL : &model), "address is NULL");
    tutti_model *loaded = NULL;
    if (errs) tutti_model_load("model.onnx", NULL, 1, &loaded);
    REFUSED(tutti_copy_model(run, &loaded), "no copy of this run's");
    tutti_model_free(loaded);
}

static void close_run(void) {
    for (const char *warning; (warning = tutti_next_warning(run));)
        if (!rank) puts(warning);
    tutti_close(run);
}

static void perform(char *word) {
    char *argument = strchr(word, ':');
    if (argument) *argument++ = '\0';
    if (!strcmp(word, "train")) OK(tutti_open(run, "job.cfg", TUTTI_MODE_TRAIN));
    if (!strcmp(word, "resume")) OK(tutti_open(run, "job.cfg", TUTTI_MODE_RESUME));
    if (!strcmp(word, "infer")) OK(tutti_open(run, "job.cfg", TUTTI_MODE_PREDICT));
    if (!strcmp(word, "step")) OK(tutti_step(run));
    if (!strcmp(word, "checkpoint")) OK(tutti_checkpoint(run));
    if (!strcmp(word, "save")) OK(tutti_save(run));
    if (!strcmp(word, "predict")) OK(tutti_predict(run));
    if (!strcmp(word, "mistakes")) mistakes();
    if (!argument) return;
    if (!strcmp(word, "scale")) scale(argument);
    if (!strcmp(word, "output")) output(argument);
    if (!strcmp(word, "writes")) CHECK(tutti_about(run)->weights_written == strtol(argument, NULL, 10), "other writes");
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    run = tutti_create(MPI_COMM_WORLD);
    for (int i = 1; i < argc; i++) {
        if (strchr(argv[i], '='))
            OK(tutti_set(run, argv[i]));
        else
            perform(argv[i]);
    }
    close_run();
    tutti_model_free(model);
    MPI_Finalize();
    return 0;
}
