// The binary formats: .npy's rarer layouts, IDX, .npz and HDF5.
#include <hdf5.h>
#include <pthread.h>
#include <string.h>
#include <zip.h>
#include <zlib.h>

#include "tests/support/data_files.h"

TestSuite(formats, .timeout = 60);

static float *counting(int count, int first) {
    float *values = ARENA_NEW(test_arena(), float, count);
    for (int i = 0; i < count; i++) values[i] = (float)(first + i);
    return values;
}

static const char *cut_copy(const char *path, size_t lost) {
    size_t bytes;
    const char *whole = test_read(path, &bytes);
    return test_file(arena_format(test_arena(), "cut-%s", basename(path)), whole, bytes - lost);
}

static const char *gzip_file(const char *name, const void *data, size_t bytes) {
    gzFile file = gzopen(test_path(name), "wb");
    cr_assert(file && gzwrite(file, data, (unsigned)bytes) == (int)bytes && gzclose(file) == Z_OK);
    return test_path(name);
}

Test(formats, fortran_order) {
    enum { ROWS = 3000 };
    static float stored[3][2][ROWS];
    for (int i = 0; i < 6 * ROWS; i++) stored[i % 3][i / 3 % 2][i / 6] = (float)i;
    const char *dictionary = "{'descr':'<f4','fortran_order':True,'shape':(3000,2,3)}";
    StreamSpec spec = {.files = {test_npy_file("x.npy", dictionary, stored, sizeof stored)}};
    expect_stream(spec, counting(6 * ROWS, 0), 6 * ROWS);
}

Test(formats, idx) {
    const uint8_t shorts[] = {0, 0, 0x0B, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 1, 0, 0xFF, 0xFE, 0, 4};
    const uint8_t huge[] = {0, 0, 0x08, 2, 0x7F, 0, 0, 0, 0, 1, 0, 0};
    const char *plain = test_file("a-idx2", shorts, sizeof shorts), *packed = gzip_file("b.gz", shorts, sizeof shorts);
    expect_stream((StreamSpec){.files = {plain}}, (float[]){1, 256, -2, 4}, 4);
    expect_stream((StreamSpec){.files = {packed}}, (float[]){1, 256, -2, 4}, 4);
    const char *const refused[][2] = {
        {cut_copy(plain, 1), "takes 8 bytes, and it holds 7"},
        {cut_copy(packed, 3), "cut short"},
        {gzip_file("short.gz", shorts, sizeof shorts - 2), "takes 8 bytes, and it holds 6"},
        {gzip_file("header.gz", shorts, 6), "inside its header"},
        {gzip_file("huge.gz", huge, sizeof huge), "limit"},
        {gzip_file("text.gz", "some text", 9), "not an IDX file"},
    };
    for (int i = 0; i < COUNT_OF(refused); i++)
        expect_refusal(stream_error((StreamSpec){.files = {refused[i][0]}}), refused[i][0], refused[i][1]);
}

Test(formats, strangers_are_named) {
    static const char *const cases[][3] = {
        {"a.txt", "Once upon a time", "`window`"},
        {"a.npy", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
        {"a.nc", "CDF\1", "nccopy"},
        {"a.npz", "nothing", "numpy.savez"},
        {"a.h5", "nothing", "HDF5"},
        {"a.csv", "", "empty"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(stream_error((StreamSpec){.files = {test_text_file(cases[i][0], cases[i][1])}}), cases[i][0],
                       cases[i][2]);
    expect_refusal(stream_error((StreamSpec){.files = {test_counting_file("b.npy", DTYPE_F32, (Shape){0}, 0)}}),
                   "single number");
}

enum { NPZ_VALUES = 60000 };

// Array i counts up from i.
static const char *npz_file(const char *name, int method, const char *const *members, int count) {
    zip_t *zip = zip_open(test_path(name), ZIP_CREATE | ZIP_TRUNCATE, NULL);
    for (int i = 0; i < count; i++) {
        const char *array = test_counting_file(members[i], DTYPE_F32, SHAPE(NPZ_VALUES / 100, 100), i);
        cr_assert_eq(zip_file_add(zip, members[i], zip_source_file(zip, array, 0, 0), 0), i);
        cr_assert_not(zip_set_file_compression(zip, (zip_uint64_t)i, method, method == ZIP_CM_DEFLATE));
    }
    cr_assert_not(zip_close(zip));
    return test_path(name);
}

Test(formats, npz) {
    const char *const members[] = {"other.npy", "x.npy"};
    for (int method = ZIP_CM_STORE; method <= ZIP_CM_DEFLATE; method += ZIP_CM_DEFLATE) {
        const char *two = npz_file("two.npz", method, members, 2), *one = npz_file("ONE.NPZ", method, members, 1);
        expect_stream((StreamSpec){.files = {two}}, counting(NPZ_VALUES, 1), NPZ_VALUES);
        expect_stream((StreamSpec){.files = {two}, .key = "other"}, counting(NPZ_VALUES, 0), NPZ_VALUES);
        expect_stream((StreamSpec){.files = {one}}, counting(NPZ_VALUES, 0), NPZ_VALUES);
        expect_refusal(stream_error((StreamSpec){.files = {one}, .key = "z"}), "ONE.NPZ", "\"z\"", "\"other\"");
        expect_refusal(stream_error((StreamSpec){"y", {two}}), "two.npz", "`key`", "\"other\", \"x\"");
        expect_refusal(stream_error((StreamSpec){.files = {cut_copy(two, 30)}}), "cut-two.npz");
    }
    size_t bytes;
    char *damaged = test_read(test_path("ONE.NPZ"), &bytes);
    damaged[bytes / 2] ^= 1;
    expect_refusal(stream_error((StreamSpec){.files = {test_file("damaged.npz", damaged, bytes)}}), "damaged.npz");
}

enum { HDF5_ROWS = 40, HDF5_VALUES = HDF5_ROWS * 3 };

// Counts up from 0. With `chunk_rows`, it is compressed.
static hid_t add_data_set(hid_t file, const char *name, hid_t type, hsize_t chunk_rows) {
    hid_t space = H5Screate_simple(2, (hsize_t[]){HDF5_ROWS, 3}, NULL), layout = H5Pcreate(H5P_DATASET_CREATE);
    if (chunk_rows)
        cr_assert(H5Pset_chunk(layout, 2, (hsize_t[]){chunk_rows, 2}) >= 0 && H5Pset_deflate(layout, 1) >= 0);
    hid_t data = H5Dcreate2(file, name, type, space, H5P_DEFAULT, layout, H5P_DEFAULT);
    if (H5Tget_class(type) != H5T_STRING)
        cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, counting(HDF5_VALUES, 0)), 0);
    return data;
}

static void add_attribute(hid_t data, const char *name, double value) {
    hid_t attribute = H5Acreate2(data, name, H5T_IEEE_F32LE, H5Screate(H5S_SCALAR), H5P_DEFAULT, H5P_DEFAULT);
    cr_assert_geq(H5Awrite(attribute, H5T_NATIVE_DOUBLE, &value), 0);
}

static const char *hdf5_file(void) {
    hid_t file = H5Fcreate(test_path("a.h5"), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    add_data_set(file, "x", H5T_IEEE_F32LE, 0);
    add_data_set(H5Gcreate2(file, "group", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), "big", H5T_STD_I16BE, 0);
    add_data_set(file, "by_row", H5T_STD_U8LE, 1);
    add_data_set(file, "chunked", H5T_IEEE_F64LE, 7);
    add_data_set(file, "text", H5T_C_S1, 0);
    add_attribute(add_data_set(file, "gaps", H5T_IEEE_F32LE, 0), "_FillValue", 100);
    hid_t packed = add_data_set(file, "packed", H5T_STD_I16LE, 0);
    add_attribute(packed, "scale_factor", 0.5);
    add_attribute(packed, "add_offset", 270);
    H5close(); // closes every handle above
    return test_path("a.h5");
}

Test(formats, hdf5) {
    const char *path = hdf5_file(), *const keys[] = {NULL, "group/big", "/group/big", "by_row", "chunked"};
    float *expected = counting(HDF5_VALUES, 0);
    for (int i = 0; i < COUNT_OF(keys); i++)
        expect_stream((StreamSpec){.files = {path}, .key = keys[i]}, expected, HDF5_VALUES);
    for (int i = 0; i < HDF5_VALUES; i++) expected[i] = expected[i] / 2 + 270;
    expect_stream((StreamSpec){.files = {path}, .key = "packed"}, expected, HDF5_VALUES);
    expect_refusal(stream_error((StreamSpec){.files = {path}, .key = "gaps"}), "a.h5: sample 33", "100", "missing");
    expect_refusal(stream_error((StreamSpec){.files = {path}, .key = "group"}), "a.h5", "\"group/big\"", "\"x\"");
    expect_refusal(stream_error((StreamSpec){.files = {path}, .key = "text"}), "a.h5", "\"text\"", "numbers");
    expect_refusal(stream_error((StreamSpec){.files = {cut_copy(path, 50)}}), "cut-a.h5", "truncated");
}

// Returns NULL if every value was right.
static void *read_repeatedly(void *dataset) {
    for (int64_t i = 0; i < 500; i++) {
        float row[3];
        int64_t sample = i * 7 % HDF5_ROWS;
        if (dataset_read(dataset, 0, &sample, 1, row) || row[2] != (float)(3 * sample + 2)) return dataset;
    }
    return NULL;
}

Test(formats, two_threads_read_one_hdf5_file) {
    Job *job = TEST_JOB({.files = {hdf5_file()}, .key = "by_row"});
    Dataset *datasets[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(dataset_open(job, SPLIT_TRAIN, -1, &datasets[i]));
        assert_ok(dataset_bind(datasets[i], 0, &(SampleFormat){DTYPE_F32, SHAPE(3)}));
        cr_assert_not(pthread_create(&threads[i], NULL, read_repeatedly, datasets[i]));
    }
    for (int i = 0; i < 2; i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        cr_expect_null(failed);
        dataset_close(datasets[i]);
    }
}
