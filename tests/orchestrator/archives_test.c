// Streams over archives: missing values, lists of keys, `steps` and `whole`.
#include <hdf5.h>
#include <math.h>

#include "tests/support/data_files.h"

TestSuite(archives, .timeout = 60);

#define NUMBERS(...)                                                                                                   \
    { (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})) }
#define KEYS(...)                                                                                                      \
    .keys = {(const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))}, .stacks_keys = true
#define FLOATS(...) (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__}))

static void expect_split(const Job *job, Split split, int stream, const float *expected, int64_t count) {
    Samples samples = {0};
    assert_ok(test_read_stream(job, split, stream, NULL, &samples));
    cr_assert_eq(samples.count * shape_count(samples.stored), count);
    cr_expect_arr_eq(samples.floats, expected, (size_t)count * sizeof *expected);
}

static const char *float_file(const char *name, const float *values, int count) {
    const char *header = arena_format(test_arena(), "{'descr':'<f4','fortran_order':False,'shape':(%d,)}", count);
    return test_npy_file(name, header, values, (size_t)count * sizeof *values);
}

static void add_array(hid_t file, const char *name, hid_t type, hsize_t rows, int first, int fill) {
    hid_t space = H5Screate_simple(2, (hsize_t[]){rows, 2}, NULL), scalar = H5Screate(H5S_SCALAR);
    hid_t data = H5Dcreate2(file, name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, test_counting((int)rows * 2, first)),
                  0);
    hid_t attribute = H5Acreate2(data, "_FillValue", type, scalar, H5P_DEFAULT, H5P_DEFAULT);
    cr_assert_geq(H5Awrite(attribute, H5T_NATIVE_INT, &fill), 0);
    H5Aclose(attribute);
    H5Dclose(data);
    H5Sclose(scalar);
    H5Sclose(space);
}

// Rows of two: "a" counts from `first`, and "b" from 100 more. In "holed", which is as "a", 3 marks a missing value.
static const char *archive(const char *name, hsize_t rows, int first) {
    hid_t file = H5Fcreate(test_path(name), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    add_array(file, "a", H5T_IEEE_F32LE, rows, first, -1);
    add_array(file, "b", H5T_STD_I16LE, rows, first + 100, -1);
    add_array(file, "holed", H5T_STD_I16LE, rows, first, 3);
    add_array(file, "longer", H5T_IEEE_F32LE, rows + 1, first, -1);
    H5Fclose(file);
    return test_path(name);
}

Test(archives, a_number_stands_in_after_scaling) {
    StreamSpec spec = {.files = {float_file("a.npy", FLOATS(1, NAN, 3))}};
    expect_refusal(stream_error(spec), "sample 1", "NaN", "`missing`");
    spec.missing = MISSING_NUMBER;
    spec.missing_number = -5;
    expect_stream(spec, FLOATS(1, -5, 3));
    spec.scale = (Numbers)NUMBERS(2);
    expect_stream(spec, FLOATS(2, -5, 6));
    spec.files[0] = test_text_file("a.csv", "id,x\n1,4\n2,\n3,NA\n4,nan\n");
    expect_stream(spec, FLOATS(8, -5, -5, -5));
    spec.files[0] = float_file("b.npy", FLOATS(NAN, INFINITY));
    expect_refusal(stream_error(spec), "sample 1", "inf");
    spec.files[0] = archive("a.h5", 3, 0);
    spec.key = "holed";
    expect_stream(spec, FLOATS(0, 2, 4, -5, 8, 10));
}

Test(archives, a_skipped_value_is_nan_or_the_ignored_label) {
    StreamSpec spec = {.files = {archive("a.h5", 2, 0)}, .key = "holed", .missing = MISSING_SKIP};
    expect_split(TEST_JOB(spec), SPLIT_TRAIN, 0, FLOATS(0, 1, 2, NAN));
    SampleFormat labels = {.dtype = DTYPE_I64, .shape = SHAPE(2), .limit = 3, .has_exception = true, .exception = -100};
    Samples samples;
    assert_ok(test_read_stream(TEST_JOB(spec), SPLIT_TRAIN, 0, &labels, &samples));
    cr_expect_arr_eq(samples.integers, ((int64_t[]){0, 1, 2, -100}), 4 * sizeof(int64_t));
    spec.missing = MISSING_NUMBER;
    spec.missing_number = 3;
    expect_refusal(test_read_stream(TEST_JOB(spec), SPLIT_TRAIN, 0, &labels, &samples), "x.missing", "from 0 to 2");
}

Test(archives, keys_are_stacked_then_steps_and_then_the_axes_move) {
    archive("d0.h5", 1, 0);
    archive("d1.h5", 2, 2);
    StreamSpec spec = {.files = {test_path("d?.h5")}, KEYS("a", "b"), .key = "a", .offset = 1};
    expect_stream(spec, FLOATS(4, 5, 104, 105));
    spec.offset = 0;
    spec.steps = (Numbers)NUMBERS(0, 1);
    expect_stream(spec, FLOATS(0, 1, 100, 101, 2, 3, 102, 103, 2, 3, 102, 103, 4, 5, 104, 105));
    spec.steps = (Numbers)NUMBERS(2, 0);
    spec.transpose = (Numbers)NUMBERS(2, 1, 0);
    expect_stream(spec, FLOATS(4, 0, 104, 100, 5, 1, 105, 101));
    spec.keys.items[1] = "longer";
    expect_refusal(stream_error(spec), "d0.h5", "\"longer\" is [2,2]", "\"a\" is [1,2]");
}

Test(archives, streams_over_the_same_rows_run_on_together) {
    test_counting_file("a0.npy", DTYPE_F32, SHAPE(1), 0);
    test_counting_file("a1.npy", DTYPE_F32, SHAPE(0), 0);
    test_counting_file("a2.npy", DTYPE_U8, SHAPE(3), 1);
    test_counting_file("a3.npy", DTYPE_F32, SHAPE(2), 4);
    const char *a = test_path("a?.npy"), *b = test_counting_file("b.npy", DTYPE_F32, SHAPE(6), 10);
    Job *job = TEST_JOB({.files = {a}, .steps = NUMBERS(0, 1)}, {.files = {a}, .offset = 3}, {.files = {b}});
    expect_split(job, SPLIT_TRAIN, 0, FLOATS(0, 1, 1, 2, 2, 3));
    expect_split(job, SPLIT_TRAIN, 1, FLOATS(3, 4, 5));
    expect_split(job, SPLIT_TRAIN, 2, FLOATS(10, 11, 12));
    expect_refusal(stream_error((StreamSpec){.files = {a}, .steps = NUMBERS(0, 6)}), "6 rows in all", "needs 7");
}

Test(archives, held_out_samples_share_no_row_with_training_ones) {
    const char *rows = test_counting_file("a.npy", DTYPE_F32, SHAPE(10), 0);
    Job *job = TEST_JOB({.files = {rows}, .steps = NUMBERS(0, 1)}, {.files = {rows}, .steps = NUMBERS(2)});
    job->data.eval_fraction = 0.25;
    expect_split(job, SPLIT_TRAIN, 1, FLOATS(2, 3, 4, 5));
    expect_split(job, SPLIT_EVAL, 0, FLOATS(6, 7, 7, 8));
    expect_split(job, SPLIT_EVAL, 1, FLOATS(8, 9));
    job->data.eval_fraction = 0.75;
    expect_refusal(test_read_stream(job, SPLIT_TRAIN, 0, NULL, &(Samples){0}), "eval_fraction", "share rows");
}

Test(archives, a_whole_array_is_every_sample_of_both_splits) {
    const char *two = test_counting_file("two.npy", DTYPE_F32, SHAPE(2), 0);
    const char *one = test_counting_file("one.npy", DTYPE_F32, SHAPE(1), 0);
    Job *job = TEST_JOB({.files = {archive("a.h5", 2, 0)}, KEYS("b", "a"), .whole = true}, {.files = {two, one}});
    expect_split(job, SPLIT_TRAIN, 0, FLOATS(100, 101, 102, 103, 0, 1, 2, 3, 100, 101, 102, 103, 0, 1, 2, 3));
    expect_split(job, SPLIT_EVAL, 0, FLOATS(100, 101, 102, 103, 0, 1, 2, 3));
    expect_refusal(stream_error((StreamSpec){.files = {test_path("*.npy")}, .whole = true}), "2 files", "`whole`");
}

Test(archives, a_bad_value_is_traced_to_its_file_and_row) {
    float_file("a0.npy", FLOATS(0, 1));
    float_file("a1.npy", FLOATS(2, NAN));
    expect_refusal(stream_error((StreamSpec){.files = {test_path("a?.npy")}, .steps = NUMBERS(0, 3)}), "a1.npy: row 1");
}
