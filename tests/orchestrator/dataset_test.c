// Streams together: patterns, offsets, windows, fills and splits.
#include <sys/resource.h>
#include <unistd.h>

#include "base/npy.h"
#include "tests/support/data_files.h"

TestSuite(dataset, .timeout = 60);

static Samples read_floats(const Job *job, Split split, int stream) {
    Samples samples = {0};
    assert_ok(test_read_stream(job, split, stream, NULL, &samples));
    return samples;
}

static Error *open_error(const Job *job, Split split, int skipped) {
    Dataset *dataset;
    bool *marks = ARENA_NEW(test_arena(), bool, job->data.streams.count);
    if (skipped >= 0) marks[skipped] = true;
    Error *error = dataset_open(job, split, marks, &dataset);
    dataset_close(dataset);
    return error;
}

#define expect_floats(samples, ...)                                                                                    \
    do {                                                                                                               \
        Samples got = (samples);                                                                                       \
        const float wanted[] = {__VA_ARGS__};                                                                          \
        cr_assert_eq(got.count *max64(shape_count(got.stored), 1), COUNT_OF(wanted));                                  \
        cr_expect_arr_eq(got.floats, wanted, sizeof wanted);                                                           \
    } while (0)

Test(dataset, a_pattern_reads_its_matches_in_bytewise_order) {
    test_counting_file("p-B.npy", DTYPE_F32, SHAPE(2, 2), 2);
    test_counting_file("p-10.npy", DTYPE_U8, SHAPE(1, 2), 0);
    test_counting_file("p-C.npy", DTYPE_F32, SHAPE(0), 0);
    test_counting_file("p-a.npy", DTYPE_F64, SHAPE(1, 2), 6);
    expect_stream((StreamSpec){.files = {test_path("p-*.npy")}}, (float[]){0, 1, 2, 3, 4, 5, 6, 7}, 8);
    expect_stream((StreamSpec){.files = {test_counting_file("p-[a].npy", DTYPE_F32, SHAPE(1), 9)}}, (float[]){9}, 1);
    expect_refusal(stream_error((StreamSpec){.files = {test_path("p-*.npy")}}), "p-[a].npy", "p-10.npy", "[]", "[2]");
    expect_refusal(stream_error((StreamSpec){.files = {test_path("q-*.npy")}}), "data.streams.x.train", "q-*.npy");
    expect_refusal(stream_error((StreamSpec){.files = {test_path("p-C.npy")}}), "p-C.npy", "no samples");
}

Test(dataset, more_files_than_descriptors) {
    enum { FILES = 400 };
    float expected[FILES];
    for (int i = 0; i < FILES; i++) {
        expected[i] = (float)i;
        test_npy_file(arena_format(test_arena(), "%03d.npy", i), "{'descr':'<f4','fortran_order':False,'shape':(1,)}",
                      &expected[i], sizeof(float));
    }
    cr_assert_not(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}));
    expect_stream((StreamSpec){.files = {test_path("*.npy")}}, expected, FILES);
}

Test(dataset, offsets_keep_streams_aligned_file_by_file) {
    test_counting_file("a0.npy", DTYPE_F32, SHAPE(4), 0);
    test_counting_file("a1.npy", DTYPE_F32, SHAPE(1), 10);
    test_counting_file("a2.npy", DTYPE_F32, SHAPE(3), 20);
    test_counting_file("b0.npy", DTYPE_F32, SHAPE(4), 100);
    test_counting_file("b1.npy", DTYPE_F32, SHAPE(1), 110);
    test_counting_file("b2.npy", DTYPE_F32, SHAPE(3), 120);
    const char *a = test_path("a?.npy");
    Job *job = TEST_JOB({.files = {a}}, {.files = {a}, .offset = 2}, {.files = {test_path("b?.npy")}, .offset = 1});
    expect_floats(read_floats(job, SPLIT_TRAIN, 0), 0, 1, 20);
    expect_floats(read_floats(job, SPLIT_TRAIN, 1), 2, 3, 22);
    expect_floats(read_floats(job, SPLIT_TRAIN, 2), 101, 102, 121);
    expect_refusal(stream_error((StreamSpec){.files = {a}, .offset = 4}), "too short", "4 rows", "needs 5");
}

Test(dataset, windows_share_the_shortest_count) {
    test_file("t0.bin", (uint16_t[]){0, 1, 2, 3}, 8);
    test_file("t1.bin", (uint16_t[]){10, 11, 12, 13, 300}, 10);
    StreamSpec x = {.files = {test_path("t?.bin")}, .window = 2, .token_dtype = DTYPE_U16}, next = x, longer = x;
    next.offset = 1;
    longer.window = 3;
    expect_floats(read_floats(TEST_JOB(x, next), SPLIT_TRAIN, 0), 0, 1, 10, 11, 12, 13);
    expect_floats(read_floats(TEST_JOB(x, next), SPLIT_TRAIN, 1), 1, 2, 11, 12, 13, 300);
    expect_floats(read_floats(TEST_JOB(x, longer), SPLIT_TRAIN, 0), 0, 1, 10, 11);
    Samples samples;
    SampleFormat tokens = {DTYPE_I64, SHAPE(2), .limit = 256, .counted = "rows"};
    expect_refusal(test_read_stream(TEST_JOB(next), SPLIT_TRAIN, 0, &tokens, &samples), "t1.bin: sample 1", "300");
    x.token_dtype = DTYPE_U32;
    expect_refusal(stream_error(x), "t1.bin", "10 bytes", "uint32");
    x.files[SPLIT_TRAIN] = test_counting_file("tokens.npy", DTYPE_I32, SHAPE(5), 7);
    expect_stream(x, (float[]){7, 8, 9, 10}, 4);
}

Test(dataset, other_unequal_lengths_are_refused) {
    StreamSpec x = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(60, 2), 0)}};
    StreamSpec y = {.files = {test_counting_file("y.npy", DTYPE_I64, SHAPE(63), 0)}};
    expect_refusal(open_error(TEST_JOB(x, y), SPLIT_TRAIN, -1), "x.npy", "60", "y.npy", "63");
    assert_ok(open_error(TEST_JOB(x, y), SPLIT_TRAIN, 1));
    y.offset = 1;
    expect_refusal(open_error(TEST_JOB(x, y), SPLIT_TRAIN, -1), "60", "62", "offset");
    y.offset = 3;
    assert_ok(open_error(TEST_JOB(x, y), SPLIT_TRAIN, -1));
}

Test(dataset, fills_take_any_shape) {
    StreamSpec x = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(2), 0)}};
    Job *job = TEST_JOB(x, {.fill = FILL_POSITIONS}, {.fill = FILL_NUMBER, .fill_number = 0.5});
    Samples samples = {0};
    assert_ok(test_read_stream(job, SPLIT_TRAIN, 1, &(SampleFormat){DTYPE_I64, SHAPE(2, 2)}, &samples));
    cr_expect_arr_eq(samples.integers, ((int64_t[]){0, 1, 0, 1, 0, 1, 0, 1}), 8 * sizeof(int64_t));
    expect_floats(read_floats(job, SPLIT_TRAIN, 2), 0.5F, 0.5F);
    expect_refusal(test_read_stream(job, SPLIT_TRAIN, 2, &(SampleFormat){DTYPE_I64}, &samples), "z.fill", "0.5");
    expect_refusal(open_error(job, SPLIT_TRAIN, 0), "data.streams", "no samples");
}

Test(dataset, evaluation_samples_come_from_files_or_are_held_out) {
    StreamSpec x = {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(7), 0)}};
    Job *job = TEST_JOB(x, x);
    cr_expect_not(dataset_has_split(job, SPLIT_EVAL));
    job->data.eval_fraction = 0.3;
    cr_expect(dataset_has_split(job, SPLIT_EVAL));
    expect_floats(read_floats(job, SPLIT_TRAIN, 0), 0, 1, 2, 3, 4);
    expect_floats(read_floats(job, SPLIT_EVAL, 0), 5, 6);
    job->data.eval_fraction = 0.99;
    expect_refusal(open_error(job, SPLIT_TRAIN, -1), "data.eval_fraction", "0.99", "7");
    job->data.streams.items[0].files[SPLIT_EVAL] = test_counting_file("e.npy", DTYPE_F32, SHAPE(1), 9);
    cr_expect_eq(read_floats(job, SPLIT_TRAIN, 0).count, 7);
    expect_refusal(open_error(job, SPLIT_EVAL, -1), "data.streams.y.eval");
    assert_ok(open_error(job, SPLIT_EVAL, 1));
}

static long peak_kb(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

// The file is sparse, so it takes no room on disk.
Test(dataset, a_huge_file_stays_out_of_memory) {
    enum { ROWS = 80000, ROW = 1 << 16, READS = 500 };
    const char *path = test_npy_file("x.npy", "{'descr':'<f4','fortran_order':False,'shape':(80000,65536)}", "", 0);
    cr_assert_not(truncate(path, 100 + (int64_t)ROWS * ROW * (int64_t)sizeof(float)));
    float *values = test_floats(ROW);
    long before = peak_kb();
    Dataset *dataset;
    assert_ok(dataset_open(TEST_JOB({.files = {path}}), SPLIT_TRAIN, NULL, &dataset));
    assert_ok(dataset_bind(dataset, 0, &(SampleFormat){DTYPE_F32, SHAPE(ROW)}));
    for (int i = 0; i < READS; i++) assert_ok(dataset_read(dataset, 0, (int64_t[]){test_below(ROWS)}, 1, values));
    dataset_close(dataset);
    cr_expect_eq(values[ROW - 1], 0);
    cr_expect_lt(peak_kb() - before, 16 << 10);
}
