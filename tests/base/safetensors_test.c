#include <string.h>

#include "base/safetensors.h"
#include "tests/support/support.h"

TestSuite(safetensors, .timeout = 20);

static const char *file_with_header(const char *header, size_t value_bytes) {
    uint64_t length = strlen(header);
    char *bytes = arena_allocate(test_arena(), sizeof length + length + value_bytes + 1);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, length + 1);
    return test_file("w.safetensors", bytes, sizeof length + length + value_bytes);
}

Test(safetensors, the_header_is_the_formats_own) {
    NamedTensor tensors[] = {{"a\"b", {DTYPE_F32, SHAPE(2, 3)}}, {"n", {DTYPE_I64}}};
    OutputFile file;
    assert_ok(output_open(&file, test_path("w")));
    assert_ok(output_close(&file, safetensors_write_header(&file, tensors, 2)));
    size_t size;
    char *bytes = test_read(test_path("w"), &size);
    cr_expect_eq(size % 8, 0);
    cr_expect_eq(*(uint64_t *)bytes, size - 8);
    static const char expected[] = "{\"__metadata__\":{\"format\":\"pt\"},"
                                   "\"a\\\"b\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]},"
                                   "\"n\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[24,32]}}";
    cr_assert_arr_eq(bytes + 8, expected, strlen(expected));
    cr_expect_eq(strspn(bytes + 8 + strlen(expected), " "), size - 8 - strlen(expected));
}

Test(safetensors, every_type_returns_sorted_by_name) {
    NamedTensor tensors[DTYPE_COUNT];
    OutputFile file;
    for (DType i = 0; i < DTYPE_COUNT; i++) tensors[i] = (NamedTensor){dtype_name(i), {i, SHAPE(1, 2)}};
    assert_ok(output_open(&file, test_path("w")));
    assert_ok(safetensors_write_header(&file, tensors, DTYPE_COUNT));
    for (DType i = 0; i < DTYPE_COUNT; i++) {
        int64_t stored[2];
        dtype_convert(stored, i, (float[]){0, 1}, DTYPE_F32, 2);
        assert_ok(output_write(&file, stored, 2 * dtype_size(i)));
    }
    assert_ok(output_close(&file, NULL));

    NamedTensors listed;
    assert_ok(safetensors_list(test_arena(), test_path("w"), &listed));
    cr_assert_eq(listed.count, DTYPE_COUNT);
    for (int i = 0; i < listed.count; i++) {
        const NamedTensor *named = &listed.items[i];
        float values[2];
        assert_ok(tensor_ref_read(&named->tensor, 0, 2, DTYPE_F32, values));
        cr_expect_str_eq(named->name, dtype_name(named->tensor.dtype));
        cr_expect(shape_equal(named->tensor.shape, SHAPE(1, 2)) && values[0] == 0 && values[1] == 1, "%s", named->name);
        cr_expect(!i || strcmp(named[-1].name, named->name) < 0);
    }
}

Test(safetensors, names_that_json_cannot_hold_are_refused) {
    static const char *const names[] = {"w", "__metadata__", "caf\xE9"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        NamedTensor tensors[] = {{"w"}, {names[i]}};
        OutputFile file;
        assert_ok(output_open(&file, test_path("out")));
        expect_refusal(output_close(&file, safetensors_write_header(&file, tensors, 2)), names[i], "rename");
    }
}

#define ENTRY(type, shape, offsets) "{\"w\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}}"

Test(safetensors, damaged_headers_are_refused) {
    static const char *const cases[][2] = {
        {ENTRY("F32", "[3]", "[0,12]"), "cut short"},
        {ENTRY("F32", "[2]", "[0,4]"), "takes 8 bytes"},
        {ENTRY("F32", "[1]", "[-4,0]"), "[-4, 0]"},
        {ENTRY("F32", "[1]", "[0]"), "damaged"},
        {ENTRY("F32", "[-1]", "[0,4]"), "[-1]"},
        {ENTRY("F32", "[1.5]", "[0,4]"), "whole numbers"},
        {ENTRY("F32", "2", "[0,8]"), "not a list"},
        {ENTRY("F32", "[4294967296,4294967296]", "[0,0]"), "impossible"},
        {ENTRY("F32", "[1,1,1,1,1,1,1,1,1]", "[0,4]"), "9 dimensions"},
        {ENTRY("F8_E4M3", "[1]", "[0,1]"), "F8_E4M3"},
        {"{\"w\":1}", "\"w\""},
        {"{\"w\":{},\"w\":{}}", "duplicate"},
        {"{\"w\":", "damaged"},
    };
    NamedTensors listed;
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(safetensors_list(test_arena(), file_with_header(cases[i][0], 8), &listed), "w.safetensors",
                       cases[i][1]);
}

Test(safetensors, other_files_are_refused) {
    static const struct {
        const char *bytes;
        size_t count;
        const char *words;
    } cases[] = {
        {"", 0, "empty"},
        {"version https://git-lfs", 23, "Git LFS"},
        {"PK\3\4", 4, "not a safetensors"},
        {"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF{}", 10, "not a safetensors"},
        {"\x40\0\0\0\0\0\0\0{}", 10, "cut short"},
    };
    NamedTensors listed;
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(safetensors_list(test_arena(), test_file("w.bin", cases[i].bytes, cases[i].count), &listed),
                       "w.bin", cases[i].words);
}
