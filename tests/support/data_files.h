// tests/support/data_files.h: data files, and datasets over them, for the tests of each format.
#pragma once

#include "orchestrator/data/dataset.h"
#include "tests/support/support.h"

// A version 1 .npy file with this dictionary for a header, written without base/npy.h.
const char *test_npy_file(const char *name, const char *dictionary, const void *data, size_t bytes);
// An array whose elements count up from `first`.
const char *test_counting_file(const char *name, DType dtype, Shape shape, int first);

// The same numbers, in memory.
float *test_counting(int count, int first);
// A copy that lacks its last bytes, called cut-NAME.
const char *test_cut_copy(const char *path, size_t lost);

// A job of these streams alone. They are called "x", "y", ... unless they have names.
Job *test_job_of(const StreamSpec *streams, int count);
#define TEST_JOB(...)                                                                                                  \
    test_job_of((StreamSpec[]){__VA_ARGS__}, (int)(sizeof((StreamSpec[]){__VA_ARGS__}) / sizeof(StreamSpec)))

// Every sample of a stream, in order.
typedef struct Samples {
    int64_t count;
    Shape stored;
    const char *warnings; // their lines, end to end
    union {
        void *values;
        float *floats;
        int64_t *integers;
    };
} Samples;

// Opens, binds, reads and closes. Also checks that reading the samples one at a time, backwards, gives the same
// bytes. With no format, they are floats of the stored shape.
Error *test_read_stream(const Job *job, Split split, int stream, const SampleFormat *format, Samples *samples);
// Expects the training samples of a one-stream job to be exactly these floats.
void expect_stream(StreamSpec spec, const float *expected, int64_t count);
// Expects such a job to be read, with one warning that holds the words or, for NULL, with none.
void expect_stream_warning(StreamSpec spec, const SampleFormat *format, const char *words);
// Why such a job cannot be read as floats, or NULL.
Error *stream_error(StreamSpec spec);
