#include "base/npy.h"

#include <string.h>

#include "tests/support/data_files.h"

TestSuite(npy, .timeout = 20);

static TensorRef load(const char *path) {
    TensorRef tensor = {0};
    assert_ok(npy_load(test_arena(), path, &tensor));
    return tensor;
}

static Error *load_error(const char *path) {
    TensorRef tensor;
    return npy_load(test_arena(), path, &tensor);
}

Test(npy, writes_the_documented_layout) {
    const int16_t values[] = {1, -2, 3};
    const char dictionary[] = "{'descr': '<i2', 'fortran_order': False, 'shape': (3,), }  ";
    size_t bytes;
    assert_ok(npy_save(test_path("a.npy"), DTYPE_I16, SHAPE(3), values));
    const char *file = test_read(test_path("a.npy"), &bytes);
    size_t start = 10 + (uint8_t)file[8] + 256 * (uint8_t)file[9];
    cr_expect_arr_eq(file, "\x93NUMPY\1\0", 8);
    cr_expect_arr_eq(file + 10, dictionary, strlen(dictionary));
    cr_assert(start % 64 == 0 && file[start - 1] == '\n' && bytes == start + sizeof values);
    cr_expect_arr_eq(file + start, values, sizeof values);
}

Test(npy, every_type_and_rank_round_trips) {
    const Shape shapes[] = {{0}, SHAPE(5), SHAPE(0, 3), SHAPE(2, 1, 2, 1, 2, 1, 2, 1)};
    const float *bytes = test_floats(32);
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        for (int i = 0; i < COUNT_OF(shapes) && dtype != DTYPE_BF16; i++) {
            assert_ok(npy_save(test_path("a.npy"), dtype, shapes[i], bytes));
            TensorRef tensor = load(test_path("a.npy"));
            cr_assert(tensor.dtype == dtype && shape_equal(tensor.shape, shapes[i]), "%s, %d", dtype_name(dtype), i);
            cr_expect_arr_eq(tensor.data, bytes, shape_count(shapes[i]) * dtype_size(dtype));
        }
    }
    expect_refusal(npy_save(test_path("a.npy"), DTYPE_BF16, SHAPE(1), bytes), "a.npy", "bfloat16");
}

Test(npy, fortran_order_and_big_endian_become_row_major) {
    uint8_t stored[4][3][2][2] = {0};
    for (int i = 0; i < 24; i++) stored[i % 4][i / 4 % 3][i / 12][1] = (uint8_t)i;
    const char *dictionary = "{\"shape\":(2L,3L,4L),\"fortran_order\":True,\"descr\":\">u2\"}";
    TensorRef tensor = load(test_npy_file("a.npy", dictionary, stored, sizeof stored));
    for (int i = 0; i < 24; i++) cr_expect_eq(((const uint16_t *)tensor.data)[i], i);
}

Test(npy, later_versions_have_a_longer_length) {
    const char file[] = "\x93NUMPY\2\0\x30\0\0\0{'descr':'|u1','fortran_order':False,'shape':()}\7";
    cr_expect_eq(*(const uint8_t *)load(test_file("a.npy", file, sizeof file - 1)).data, 7);
}

Test(npy, bad_headers_are_refused) {
    static const struct {
        const char *type, *shape, *words;
    } cases[] = {
        {"'<f4'", "(3,)", "takes 12 bytes, and it holds 8"},
        {"'<f4'", "(61000000000000000, 6)", "impossibly large"},
        {"'<f4'", "(99999999999999999999999,)", "impossibly large"},
        {"'<f4'", "(-1,)", "not a list of sizes"},
        {"'<f4'", "(1,1,1,1,1,1,1,1,1)", "more than 8 axes"},
        {"'|O'", "(1,)", "Python objects"},
        {"'<U2'", "(1,)", "text"},
        {"'<c8'", "(1,)", "\"<c8\""},
        {"[('a', '<f4')]", "(1,)", "named fields"},
        {"4", "(1,)", "no type"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *dictionary = arena_format(test_arena(), "{'descr': %s, 'fortran_order': False, 'shape': %s}",
                                              cases[i].type, cases[i].shape);
        expect_refusal(load_error(test_npy_file("a.npy", dictionary, "12345678", 8)), "a.npy", cases[i].words);
    }
    expect_refusal(load_error(test_text_file("a.npy", "1,2,3\n")), "a.npy", "not a .npy file");
    expect_refusal(load_error(test_file("a.npy", "\x93NUMPY\2\0\xff\xff\xff\xff", 12)), "a.npy", "limit");
}

Test(npy, a_file_cut_anywhere_is_refused) {
    size_t bytes;
    const char *whole = test_read(test_counting_file("a.npy", DTYPE_F32, SHAPE(2, 2), 0), &bytes);
    for (size_t kept = 0; kept < bytes; kept++)
        expect_refusal(load_error(test_file("cut.npy", whole, kept)), "cut.npy");
}

Test(npy, a_growing_array_is_valid_after_each_append) {
    const float *values = test_floats(6 * 15);
    NpyWriter *writer;
    assert_ok(npy_writer_open(test_path("a.npy"), DTYPE_F32, (int64_t[]){2, 3}, 2, &writer));
    for (int64_t added = 0, rows = 0; added <= 5; added++) {
        if (added) assert_ok(npy_writer_append(writer, values + 6 * rows, added));
        rows += added;
        TensorRef tensor = load(test_path("a.npy"));
        cr_assert(shape_equal(tensor.shape, SHAPE(rows, 2, 3)));
        cr_expect_arr_eq(tensor.data, values, rows * 6 * sizeof(float));
    }
    assert_ok(npy_writer_close(writer));
    Error *error = npy_writer_open(test_path("absent/a.npy"), DTYPE_F32, NULL, 0, &writer);
    cr_assert(error && error->status == STATUS_FAILURE && !writer);
    error_free(error);
}
