// Data files that change while they are being read.
#include <fcntl.h>
#include <hdf5.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "orchestrator/data/watch.h"
#include "tests/support/data_files.h"
#include "tests/support/runs.h"

TestSuite(watch, .timeout = 300);

// A clock's tick may outlast a test, so files start with a date that any change will differ from.
static const char *backdated(const char *path) {
    cr_assert_not(utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_sec = 1}, {.tv_sec = 1}}, 0));
    return path;
}

static void overwrite_end(const char *path) {
    InputFile file;
    assert_ok(input_open(&file, path));
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    cr_assert_eq(pwrite(descriptor, "\1\2\3", 3, file.size - 3), 3);
    close(descriptor);
    input_close(&file);
}

static void replace_with(const char *path, const char *text) {
    cr_assert_not(rename(backdated(test_text_file("new", text)), path));
}

static void replace(const char *path) { replace_with(path, "first, not the"); }
static void replace_with_copy(const char *path) { replace_with(path, "first contents"); }
static void cut_short(const char *path) { cr_assert_not(truncate(path, 5)); }
static void touch(const char *path) { cr_assert_not(utimensat(AT_FDCWD, path, NULL, 0)); }
static void protect(const char *path) { cr_assert_not(chmod(path, 0400)); }
static void erase(const char *path) { cr_assert_not(unlink(path)); }

Test(watch, only_new_contents_count_where_that_can_be_told) {
    static const struct {
        void (*act)(const char *path);
        const char *if_hashed, *if_not; // the refusal, or NULL
    } cases[] = {
        {overwrite_end, "was modified", "was modified"},
        {replace, "was replaced", "was replaced"},
        {cut_short, "was cut short", "was cut short"},
        {touch, NULL, "was modified"},
        {replace_with_copy},
        {protect},
        {erase},
    };
    for (int i = 0; i < 2 * COUNT_OF(cases); i++) {
        bool is_hashed = i % 2;
        const char *path = backdated(test_text_file(arena_format(test_arena(), "%d.bin", i), "first contents"));
        const char *refusal = is_hashed ? cases[i / 2].if_hashed : cases[i / 2].if_not;
        Stamps stamps = {0};
        assert_ok(stamps_add(&stamps, test_arena(), path, &(int64_t){is_hashed ? 100 : 0}));
        cases[i / 2].act(path);
        if (refusal)
            expect_refusal(stamps_check(&stamps), path, refusal);
        else
            assert_ok(stamps_check(&stamps));
    }
}

Test(watch, the_source_of_a_virtual_data_set_must_stay) {
    Stamps stamps = {0};
    assert_ok(stamps_add(&stamps, test_arena(), test_text_file("virtual.h5", "a"), &(int64_t){0}));
    assert_ok(stamps_add(&stamps, test_arena(), test_text_file("source.h5", "b"), &(int64_t){0}));
    erase(test_path("source.h5"));
    expect_refusal(stamps_check(&stamps), "source.h5 can no longer be read");
}

static const char *hdf5_of_chunks(void) {
    hid_t file = H5Fcreate(test_path("x.h5"), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(1, (hsize_t[]){9}, NULL);
    H5Pset_chunk(layout, 1, (hsize_t[]){1});
    hid_t data = H5Dcreate2(file, "x", H5T_IEEE_F32LE, space, H5P_DEFAULT, layout, H5P_DEFAULT);
    cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, test_counting(9, 0)), 0);
    H5close();
    return test_path("x.h5");
}

Test(watch, each_format_that_is_read_in_place_is_watched) {
    const StreamSpec specs[] = {
        {.files = {test_counting_file("x.npy", DTYPE_F32, SHAPE(9), 0)}},
        {.files = {test_file("x-idx1", "\0\0\x08\1\0\0\0\4abcd", 12)}},
        {.files = {test_text_file("x.txt", "some text")}, .window = 1, .token_dtype = DTYPE_U8},
        {.files = {hdf5_of_chunks()}},
    };
    for (int i = 0; i < COUNT_OF(specs); i++) {
        const char *path = backdated(specs[i].files[SPLIT_TRAIN]);
        Dataset *dataset;
        int64_t sample = 0;
        float value;
        assert_ok(dataset_open(TEST_JOB(specs[i]), SPLIT_TRAIN, NULL, &dataset));
        assert_ok(dataset_bind(dataset, 0, &(SampleFormat){DTYPE_F32}));
        assert_ok(dataset_read(dataset, 0, &sample, 1, &value));
        overwrite_end(path);
        Error *error = NULL;
        double give_up = clock_seconds() + 30;
        while (!error && clock_seconds() < give_up) error = dataset_read(dataset, 0, &sample, 1, &value);
        expect_refusal(error, path, "was modified");
        expect_refusal(dataset_read(dataset, 0, &sample, 1, &value), path, "was modified");
        dataset_close(dataset);
    }
}

Test(watch, a_change_ends_every_rank_with_one_message) {
    test_job_files(&PERCEPTRON);
    Started run = test_start(2, NULL, "tutti train job.cfg" SET("train.steps=100000000"));
    test_await("run/metrics.jsonl", "loss");
    overwrite_end(test_path("x.npy"));
    expect_one_error(test_finish(run), 2, "x.npy was modified");
}
