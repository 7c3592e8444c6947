#include "tests/fuzz/harness.h"

#include <stdio.h>
#include <stdlib.h>

#include "orchestrator/data/dataset.h"

void fuzz_require(Error *error) {
    if (!error) return;
    fprintf(stderr, "%s\n", error->message);
    abort();
}

const char *fuzz_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wbe");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file))
        fuzz_require(error_failure("cannot write %s", path));
    return path;
}

static const Job *job_of_stream(const char *path, const char *keys) {
    const Job *job = NULL;
    Text text = {0};
    text_add(&text,
             "model = {file = \"unread.onnx\";}; batch = {global = 1;}; output = {dir = \"unwritten\";};"
             "data = {streams = ({name = \"x\"; eval = \"%s\"; %s});};",
             path, keys);
    fuzz_require(job_read(fuzz_file("stream.cfg", text.chars, text.length), NULL, 0, PURPOSE_PREDICT, &job));
    text_free(&text);
    return job;
}

static Error *read_both_ends(Dataset *dataset) {
    enum { LARGEST_SAMPLE = 1 << 16 };
    static float values[2 * LARGEST_SAMPLE];
    SampleFormat format = {DTYPE_F32};
    DType stored;
    dataset_stored_as(dataset, 0, &stored, &format.shape);
    if (!dataset_samples(dataset) || shape_count(format.shape) > LARGEST_SAMPLE) return NULL;
    TRY(dataset_bind(dataset, 0, &format));
    return dataset_read(dataset, 0, (int64_t[]){dataset_samples(dataset) - 1, 0}, 2, values);
}

void fuzz_stream(const char *path, const char *keys, const uint8_t *data, size_t size) {
    fuzz_stream_in_place(fuzz_file(path, data, size), keys);
}

void fuzz_stream_in_place(const char *path, const char *keys) {
    static const Job *job;
    if (!job) job = job_of_stream(path, keys);
    Dataset *dataset = NULL;
    Error *error = dataset_open(job, SPLIT_EVAL, NULL, &dataset);
    error_free(error ? error : read_both_ends(dataset));
    if (dataset) dataset_close(dataset);
}
