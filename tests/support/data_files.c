#include "tests/support/data_files.h"

#include <string.h>

#include "base/npy.h"

const char *test_npy_file(const char *name, const char *dictionary, const void *data, size_t bytes) {
    size_t length = strlen(dictionary);
    char *file = arena_allocate(test_arena(), 10 + length + bytes);
    char *next = mempcpy(file, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, length & 0xFF, length >> 8}, 10);
    memcpy(mempcpy(next, dictionary, length), data, bytes);
    return test_file(name, file, 10 + length + bytes);
}

const char *test_counting_file(const char *name, DType dtype, Shape shape, int first) {
    int64_t count = shape_count(shape);
    double *numbers = ARENA_NEW(test_arena(), double, count), *stored = ARENA_NEW(test_arena(), double, count);
    for (int64_t i = 0; i < count; i++) numbers[i] = (double)(first + i);
    dtype_convert(stored, dtype, numbers, DTYPE_F64, count);
    assert_ok(npy_save(test_path(name), dtype, shape, stored));
    return test_path(name);
}

float *test_counting(int count, int first) {
    float *values = ARENA_NEW(test_arena(), float, count);
    for (int i = 0; i < count; i++) values[i] = (float)(first + i);
    return values;
}

const char *test_cut_copy(const char *path, size_t lost) {
    size_t bytes;
    const char *whole = test_read(path, &bytes);
    return test_file(arena_format(test_arena(), "cut-%s", basename(path)), whole, bytes - lost);
}

Job *test_job_of(const StreamSpec *streams, int count) {
    Job *job = ARENA_NEW(test_arena(), Job, 1);
    job->path = "job.cfg";
    for (int i = 0; i < count; i++) {
        StreamSpec spec = streams[i];
        if (!spec.name) spec.name = arena_format(test_arena(), "%c", 'x' + i);
        LIST_PUSH(test_arena(), job->data.streams, spec);
    }
    return job;
}

static const char *warnings_of(const Dataset *dataset) {
    Warnings warnings = {0};
    Text lines = {0};
    dataset_warn(dataset, &warnings);
    for (int i = 0; i < warnings.list.count; i++) text_add(&lines, "%s%s", i ? "\n" : "", warnings.list.items[i].line);
    warnings_free(&warnings);
    return arena_take_text(test_arena(), &lines);
}

static Error *read_both_ways(Dataset *dataset, int stream, const SampleFormat *format, Samples *samples) {
    DType stored;
    *samples = (Samples){.count = dataset_samples(dataset)};
    dataset_stored_as(dataset, stream, &stored, &samples->stored);
    SampleFormat floats = {DTYPE_F32, samples->stored};
    format = format ? format : &floats;
    TRY(dataset_bind(dataset, stream, format));
    samples->warnings = warnings_of(dataset);
    size_t bytes = (size_t)(shape_count(format->shape) * dtype_size(format->dtype));
    int64_t *order = ARENA_NEW(test_arena(), int64_t, samples->count);
    char *values = samples->values = arena_allocate(test_arena(), bytes * (size_t)samples->count);
    char *single = arena_allocate(test_arena(), bytes);
    for (int64_t i = 0; i < samples->count; i++) order[i] = i;
    TRY(dataset_read(dataset, stream, order, samples->count, values));
    for (int64_t i = samples->count - 1; i >= 0; i--) {
        TRY(dataset_read(dataset, stream, &i, 1, single));
        if (memcmp(single, values + i * bytes, bytes) != 0) cr_assert_fail("sample %d differs when read alone", (int)i);
    }
    return NULL;
}

Error *test_read_stream(const Job *job, Split split, int stream, const SampleFormat *format, Samples *samples) {
    Dataset *dataset;
    TRY(dataset_open(job, split, NULL, &dataset));
    Error *error = read_both_ways(dataset, stream, format, samples);
    dataset_close(dataset);
    return error;
}

void expect_stream(StreamSpec spec, const float *expected, int64_t count) {
    Samples samples = {0};
    const char *path = spec.files[SPLIT_TRAIN];
    assert_ok(test_read_stream(TEST_JOB(spec), SPLIT_TRAIN, 0, NULL, &samples));
    int64_t got = samples.count * shape_count(samples.stored), i = 0;
    while (i < min64(got, count) && samples.floats[i] == expected[i]) i++;
    cr_expect(got == count && i == count, "%s: %d values of %d, right up to %d", path, (int)got, (int)count, (int)i);
}

void expect_stream_warning(StreamSpec spec, const SampleFormat *format, const char *words) {
    Samples samples = {.warnings = ""};
    assert_ok(test_read_stream(TEST_JOB(spec), SPLIT_TRAIN, 0, format, &samples));
    bool is_right = words ? strstr(samples.warnings, words) && !strchr(samples.warnings, '\n') : !*samples.warnings;
    cr_expect(is_right, "%s: wanted %s, and got \"%s\"", spec.files[SPLIT_TRAIN], words ? words : "none",
              samples.warnings);
}

Error *stream_error(StreamSpec spec) {
    Samples samples;
    return test_read_stream(TEST_JOB(spec), SPLIT_TRAIN, 0, NULL, &samples);
}
