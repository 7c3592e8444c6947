// HDF5 and NetCDF-4: what is read, and what is named because the library would read other values in its place.
#include <fcntl.h>
#include <hdf5.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/data_files.h"
#include "tests/support/runs.h"

TestSuite(hdf5, .timeout = 300);

enum { HDF5_ROWS = 40, HDF5_VALUES = HDF5_ROWS * 3 };

static hid_t create(const char *name) { return H5Fcreate(test_path(name), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT); }
static StreamSpec stream_of(const char *name, const char *key) {
    return (StreamSpec){.files = {test_path(name)}, .key = key};
}

// Counts up from 0. With `chunk_rows`, it is compressed.
static hid_t add_data_set(hid_t file, const char *name, hid_t type, hsize_t chunk_rows) {
    hid_t space = H5Screate_simple(2, (hsize_t[]){HDF5_ROWS, 3}, NULL), layout = H5Pcreate(H5P_DATASET_CREATE);
    if (chunk_rows)
        cr_assert(H5Pset_chunk(layout, 2, (hsize_t[]){chunk_rows, 2}) >= 0 && H5Pset_deflate(layout, 1) >= 0);
    hid_t data = H5Dcreate2(file, name, type, space, H5P_DEFAULT, layout, H5P_DEFAULT);
    if (H5Tget_class(type) != H5T_STRING)
        cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, test_counting(HDF5_VALUES, 0)),
                      0);
    return data;
}

static void add_attribute(hid_t data, const char *name, double value) {
    hid_t attribute = H5Acreate2(data, name, H5T_IEEE_F32LE, H5Screate(H5S_SCALAR), H5P_DEFAULT, H5P_DEFAULT);
    cr_assert_geq(H5Awrite(attribute, H5T_NATIVE_DOUBLE, &value), 0);
}

static const char *hdf5_file(void) {
    hid_t file = create("a.h5");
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

Test(hdf5, types_and_layouts) {
    const char *path = hdf5_file(), *const keys[] = {NULL, "group/big", "/group/big", "by_row", "chunked"};
    float *expected = test_counting(HDF5_VALUES, 0);
    for (int i = 0; i < COUNT_OF(keys); i++)
        expect_stream((StreamSpec){.files = {path}, .key = keys[i]}, expected, HDF5_VALUES);
    for (int i = 0; i < HDF5_VALUES; i++) expected[i] = expected[i] / 2 + 270;
    expect_stream((StreamSpec){.files = {path}, .key = "packed"}, expected, HDF5_VALUES);
    expect_refusal(stream_error((StreamSpec){.files = {path}, .key = "gaps"}), "a.h5: sample 33", "100", "missing");
    expect_refusal(stream_error((StreamSpec){.files = {path}, .key = "group"}), "a.h5", "\"group/big\"", "\"x\"");
    expect_refusal(stream_error((StreamSpec){.files = {path}, .key = "text"}), "a.h5", "\"text\"", "numbers");
    expect_refusal(stream_error((StreamSpec){.files = {test_cut_copy(path, 50)}}), "cut-a.h5", "truncated");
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

Test(hdf5, two_threads_read_one_file) {
    Job *job = TEST_JOB({.files = {hdf5_file()}, .key = "by_row"});
    Dataset *datasets[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(dataset_open(job, SPLIT_TRAIN, NULL, &datasets[i]));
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

Test(hdf5, values_follow_a_user_block) {
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_userblock(creation, 512);
    add_data_set(H5Fcreate(test_path("a.mat"), H5F_ACC_TRUNC, creation, H5P_DEFAULT), "x", H5T_IEEE_F32LE, 0);
    H5close();
    expect_stream(stream_of("a.mat", NULL), test_counting(HDF5_VALUES, 0), HDF5_VALUES);
}

Test(hdf5, a_link_never_gives_way_to_another_array) {
    static const struct {
        const char *name, *file, *target, *key; // a link beside the array "target"; with no file it is soft
        const char *words;                      // NULL where the stream is read
    } cases[] = {
        {"x", "a.h5", "/x"},
        {"alias", NULL, "/target"},
        {"x", "gone.h5", "/x", .words = "link to \"/x\" in gone.h5"},
        {"x", "a.h5", "/gone", .words = "link to \"/gone\" in a.h5"},
        {"x", NULL, "/gone", .words = "link to \"/gone\""},
        {"group", "gone.h5", "/", "group/x", "gone.h5"},
        {"inputs", "a.h5", "/x", .words = "\"inputs\", \"target\""},
        {"inputs", NULL, "/gone", .words = "\"inputs\", \"target\""},
    };
    hdf5_file();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        hid_t file = create("links.h5");
        add_data_set(file, "target", H5T_STD_U8LE, 0);
        if (cases[i].file)
            H5Lcreate_external(cases[i].file, cases[i].target, file, cases[i].name, H5P_DEFAULT, H5P_DEFAULT);
        else
            H5Lcreate_soft(cases[i].target, file, cases[i].name, H5P_DEFAULT, H5P_DEFAULT);
        H5close();
        if (cases[i].words)
            expect_refusal(stream_error(stream_of("links.h5", cases[i].key)), "links.h5", cases[i].words);
        else
            expect_stream(stream_of("links.h5", NULL), test_counting(HDF5_VALUES, 0), HDF5_VALUES);
    }
}

static hid_t add_unwritten(hid_t file, const char *name, hid_t type, hsize_t rows, hid_t layout) {
    hid_t space = H5Screate_simple(2, (hsize_t[]){rows, 3}, NULL);
    return H5Dcreate2(file, name, type, space, H5P_DEFAULT, layout, H5P_DEFAULT);
}

// The data set "x" joins `count` sources of HDF5_ROWS rows, and has `spare` rows more.
static void write_virtual(const char *name, const char *source, const char *key, int count, hsize_t spare) {
    hsize_t part[] = {HDF5_ROWS, 3}, rows = (hsize_t)count * HDF5_ROWS + spare;
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(2, (hsize_t[]){rows, 3}, NULL);
    for (int i = 0; i < count; i++) {
        H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){(hsize_t)i * HDF5_ROWS, 0}, NULL, part, NULL);
        const char *file = count > 1 ? arena_format(test_arena(), "%s%03d.h5", source, i) : source;
        cr_assert_geq(H5Pset_virtual(layout, space, file, key, H5Screate_simple(2, part, NULL)), 0);
    }
    cr_assert_geq(add_unwritten(create(name), "x", H5T_IEEE_F32LE, rows, layout), 0);
    H5close();
}

Test(hdf5, the_sources_of_a_virtual_data_set_must_be_there) {
    static const char *const cases[][3] = {
        {"a.h5", "x"},
        {"/moved/since/a.h5", "chunked"},
        {"gone.h5", "x", "gone.h5 is missing"},
        {"a.h5", "gone", "a.h5: \"gone\""},
        {"short.h5", "x", "only 6 of the 120"},
        {"inner.h5", "x", "gone.h5 is missing"},
    };
    hdf5_file();
    add_unwritten(create("short.h5"), "x", H5T_IEEE_F32LE, 2, H5P_DEFAULT);
    write_virtual("inner.h5", "gone.h5", "x", 1, 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_virtual("v.h5", cases[i][0], cases[i][1], 1, 0);
        if (cases[i][2])
            expect_refusal(stream_error(stream_of("v.h5", NULL)), "v.h5", cases[i][2]);
        else
            expect_stream(stream_of("v.h5", NULL), test_counting(HDF5_VALUES, 0), HDF5_VALUES);
    }
}

Test(hdf5, what_was_never_written_is_named) {
    hdf5_file();
    write_virtual("v.h5", "a.h5", "x", 1, 2);
    hid_t file = create("gaps.h5"), chunked = H5Pcreate(H5P_DATASET_CREATE), raw = H5Pcreate(H5P_DATASET_CREATE);
    add_unwritten(file, "flat", H5T_IEEE_F32LE, 4, H5P_DEFAULT);
    H5Pset_chunk(chunked, 2, (hsize_t[]){1, 2});
    hid_t data = add_unwritten(file, "chunked", H5T_IEEE_F32LE, 4, chunked), space = H5Dget_space(data);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 0}, NULL, (hsize_t[]){3, 3}, NULL);
    cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, space, H5P_DEFAULT, test_counting(12, 0)), 0);
    H5Pset_external(raw, test_file("raw.bin", test_counting(12, 0), 11 * sizeof(float)), 0, H5F_UNLIMITED);
    add_unwritten(file, "raw", H5T_IEEE_F32LE, 4, raw);
    H5close();
    expect_stream_warning(stream_of("gaps.h5", "flat"), NULL, "gaps.h5: \"flat\": 12 of its 12 values were never");
    expect_stream_warning(stream_of("gaps.h5", "chunked"), NULL, "2 of its 8 chunks were never");
    expect_stream_warning(stream_of("v.h5", NULL), NULL, "6 of its 126 values were never");
    expect_stream_warning(stream_of("a.h5", "chunked"), NULL, NULL);
    expect_refusal(stream_error(stream_of("gaps.h5", "raw")), "raw.bin is cut short");
    test_file("raw.bin", test_counting(12, 0), 12 * sizeof(float));
    expect_stream(stream_of("gaps.h5", "raw"), test_counting(12, 0), 12);
}

static void add_text(hid_t object, const char *name, const char *text, bool is_variable) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, is_variable ? H5T_VARIABLE : strlen(text));
    H5Tset_strpad(type, H5T_STR_NULLPAD);
    hid_t attribute = H5Acreate2(object, name, type, H5Screate(H5S_SCALAR), H5P_DEFAULT, H5P_DEFAULT);
    cr_assert_geq(H5Awrite(attribute, type, is_variable ? (const void *)&text : text), 0);
}

typedef struct Attribute {
    const char *name;
    int count; // 0 for the text "true"
    double values[2];
} Attribute;

typedef struct Variable {
    DType dtype;
    double stored[3];
    Attribute attributes[2];
    bool is_netcdf;
    double fill; // HDF5's own, which NetCDF sets to its default
    float expected[3];
    const char *refusal, *warning;
} Variable;

static void write_variable(const Variable *variable, bool has_variable_text) {
    const hid_t types[] = {[DTYPE_F32] = H5T_IEEE_F32LE, [DTYPE_I8] = H5T_STD_I8LE,   [DTYPE_U8] = H5T_STD_U8LE,
                           [DTYPE_I16] = H5T_STD_I16LE,  [DTYPE_U16] = H5T_STD_U16BE, [DTYPE_I32] = H5T_STD_I32LE};
    hid_t file = create("v.nc"), layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_fill_value(layout, H5T_NATIVE_DOUBLE, &variable->fill);
    hid_t data = add_unwritten(file, "x", types[variable->dtype], 1, layout);
    cr_assert_geq(H5Dwrite(data, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, variable->stored), 0);
    if (variable->is_netcdf) add_text(file, "_NCProperties", "version=2", false);
    for (int i = 0; i < COUNT_OF(variable->attributes); i++) {
        const Attribute *wanted = &variable->attributes[i];
        if (wanted->name && !wanted->count) add_text(data, wanted->name, "true", has_variable_text);
        if (!wanted->count) continue;
        hid_t space = H5Screate_simple(1, (hsize_t[]){(hsize_t)wanted->count}, NULL);
        hid_t attribute = H5Acreate2(data, wanted->name, H5T_IEEE_F64LE, space, H5P_DEFAULT, H5P_DEFAULT);
        cr_assert_geq(H5Awrite(attribute, H5T_NATIVE_DOUBLE, wanted->values), 0);
    }
    H5close();
}

Test(hdf5, netcdf_conventions) {
    static const Variable cases[] = {
        {DTYPE_I16, {1, -1, -32768}, {{"_Unsigned"}}, .expected = {1, 65535, 32768}},
        {DTYPE_I8, {1, -2, 4}, {{"_Unsigned"}, {"scale_factor", 1, {0.5}}}, .expected = {0.5F, 127, 2}},
        {DTYPE_I8, {1, -2, 4}, {{"_Unsigned"}, {"_FillValue", 1, {-2}}}, .refusal = "holds 254"},
        {DTYPE_I8, {1, -2, 4}, {{"_Unsigned"}, {"valid_range", 2, {0, -2}}}, .expected = {1, 254, 4}},
        {DTYPE_I16, {0, 5, 10}, {{"valid_range", 2, {0, 10}}}, .expected = {0, 5, 10}},
        {DTYPE_I16, {0, 5, 11}, {{"valid_range", 2, {0, 10}}}, .refusal = "holds 11"},
        {DTYPE_F32, {0, -1, 9}, {{"valid_min", 1, {0}}}, .refusal = "holds -1"},
        {DTYPE_F32, {0, -1, 9}, {{"valid_max", 1, {8}}}, .refusal = "holds 9"},
        {DTYPE_F32, {0, 0, 0.1}, {{"valid_max", 1, {0.1}}}, .expected = {0, 0, 0.1F}},
        {DTYPE_I16, {2, 4, 6}, {{"valid_range", 2, {0.5, 3.5}}, {"scale_factor", 1, {0.5}}}, .expected = {1, 2, 3}},
        {DTYPE_I16, {1, 2, -8}, {{"missing_value", 2, {-9, -8}}}, .refusal = "holds -8"},
        {DTYPE_F32, {1, 2, 1e20}, {{"missing_value", 1, {1e20}}}, .refusal = "missing"},
        {DTYPE_I16, {1, 2, -32767}, .is_netcdf = true, .refusal = "holds -32767"},
        {DTYPE_I32, {1, 2, -2147483647}, .is_netcdf = true, .refusal = "holds -2147483647"},
        {DTYPE_F32, {1, 2, 9.969209968386869e36}, .is_netcdf = true, .refusal = "missing"},
        {DTYPE_F32, {1, 2, 9.969209968386869e36}, .refusal = "missing"},
        {DTYPE_I16, {1, 2, -32767}, {{"_FillValue", 1, {0}}}, .is_netcdf = true, .expected = {1, 2, -32767}},
        {DTYPE_U16, {1, 2, 65535}, .is_netcdf = true, .refusal = "holds 65535"},
        {DTYPE_U16, {1, 2, 65535}, .expected = {1, 2, 65535}},
        {DTYPE_U8, {255, 255, 0}, .is_netcdf = true, .fill = 255, .expected = {255, 255, 0}},
        {DTYPE_U8, {255, 255, 255}, .is_netcdf = true, .fill = 255, .refusal = "holds 255"},
        {DTYPE_I16, {1, 2, 3}, {{"scale_factor", 2, {2, 3}}}, .expected = {1, 2, 3}, .warning = "scale_factor"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_variable(&cases[i], i % 2);
        if (cases[i].refusal) {
            expect_refusal(stream_error(stream_of("v.nc", NULL)), "v.nc: sample 0", cases[i].refusal);
            continue;
        }
        expect_stream(stream_of("v.nc", NULL), cases[i].expected, 3);
        expect_stream_warning(stream_of("v.nc", NULL), NULL, cases[i].warning);
    }
}

Test(hdf5, many_packed_values_are_unpacked_in_place) {
    enum { ROWS = 1500 };
    float *values = test_counting(3 * ROWS, 0);
    hid_t data = add_unwritten(create("a.nc"), "x", H5T_STD_I16LE, ROWS, H5P_DEFAULT);
    cr_assert_geq(H5Dwrite(data, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), 0);
    add_attribute(data, "add_offset", 7);
    H5close();
    expect_stream(stream_of("a.nc", NULL), test_counting(3 * ROWS, 7), 3 * ROWS);
}

Test(hdf5, a_dimension_is_no_array) {
    static const char *const variables[] = {"temperature", "_nc4_non_coord_x"};
    for (int i = 0; i < COUNT_OF(variables); i++) {
        hid_t file = create("a.nc"), dimension = add_unwritten(file, "x", H5T_IEEE_F32BE, HDF5_ROWS, H5P_DEFAULT);
        add_text(dimension, "NAME", "This is a netCDF dimension but not a netCDF variable.        40", false);
        add_data_set(file, variables[i], H5T_IEEE_F32LE, 0);
        if (i) add_data_set(file, "other", H5T_C_S1, 0);
        H5close();
        expect_stream(stream_of("a.nc", NULL), test_counting(HDF5_VALUES, 0), HDF5_VALUES);
    }
}

// The lock is the one that the library takes to write a file.
Test(hdf5, a_file_that_another_program_has_locked) {
    int holder = open(hdf5_file(), O_RDWR | O_CLOEXEC);
    H5Lcreate_external("a.h5", "/by_row", create("link.h5"), "x", H5P_DEFAULT, H5P_DEFAULT);
    write_virtual("v.h5", "a.h5", "by_row", 1, 0);
    cr_assert_not(flock(holder, LOCK_EX));
    expect_stream(stream_of("a.h5", "by_row"), test_counting(HDF5_VALUES, 0), HDF5_VALUES);
    expect_stream(stream_of("link.h5", NULL), test_counting(HDF5_VALUES, 0), HDF5_VALUES);
    test_job_files(
        &(TestJob){"m (float[N,3] x) => (y) <float[3] w> { y = Mul(x, w) }", {{"x", SHAPE(3)}}, "kind = \"output\";"});
    assert_status(test_run(1, "tutti predict job.cfg --set data.streams.x.eval=v.h5"), 0);
    Floats outputs = test_array("run/predictions/y.npy");
    cr_expect_eq(outputs.values[HDF5_VALUES - 1], (HDF5_VALUES - 1) * test_initializer("w").values[2]);
    close(holder);
}

Test(hdf5, more_files_than_descriptors) {
    enum { FILES = 90 };
    for (int i = 0; i < FILES; i++) {
        hid_t file = create(arena_format(test_arena(), "part%03d.h5", i));
        add_attribute(add_data_set(file, "own_offset", H5T_IEEE_F32LE, i % 3 ? 1 : 0), "add_offset", i * HDF5_VALUES);
        add_data_set(file, "x", H5T_IEEE_F32LE, 0);
        H5close();
    }
    write_virtual("v.h5", "part", "x", FILES, 0);
    cr_assert_not(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    expect_stream(stream_of("part*.h5", "own_offset"), test_counting(FILES * HDF5_VALUES, 0), FILES * HDF5_VALUES);
    // One read of all the sources has too few descriptors, and must not take them for missing.
    expect_refusal(stream_error(stream_of("v.h5", NULL)), "ulimit -n");
    Dataset *dataset;
    assert_ok(dataset_open(TEST_JOB(stream_of("v.h5", NULL)), SPLIT_TRAIN, NULL, &dataset));
    assert_ok(dataset_bind(dataset, 0, &(SampleFormat){DTYPE_F32, SHAPE(3)}));
    for (int64_t sample = 1; sample < FILES * HDF5_ROWS; sample += HDF5_ROWS) {
        float row[3];
        assert_ok(dataset_read(dataset, 0, &sample, 1, row));
        cr_assert_eq(row[2], 5);
    }
    dataset_close(dataset);
}
