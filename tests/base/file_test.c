#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/tensor_ref.h"
#include "tests/support/support.h"

TestSuite(file, .timeout = 20);

Test(file, only_regular_files_open) {
    InputFile file;
    cr_assert(!mkfifo(test_path("pipe"), 0600));
    expect_refusal(input_open(&file, test_path("absent")), "absent", "No such file");
    expect_refusal(input_open(&file, test_path(".")), "a folder");
    expect_refusal(input_open(&file, test_path("pipe")), "pipe", "not a regular file");
}

Test(file, a_read_is_whole_or_refused) {
    InputFile file;
    char part[8] = {0};
    assert_ok(input_open(&file, test_text_file("digits", "0123456789")));
    assert_ok(input_read(&file, 7, 3, part));
    cr_expect_str_eq(part, "789");
    expect_refusal(input_read(&file, 7, 4, part), "digits", "cut short", "10", "11");
    input_close(&file);
}

Test(file, output_appears_whole_or_not_at_all) {
    const char *path = test_text_file("out", "old");
    OutputFile file;
    assert_ok(output_open(&file, path));
    assert_ok(output_write(&file, "half", 4));
    cr_expect_str_eq(test_read(path, NULL), "old");
    expect_refusal(output_close(&file, error_input("gave up")), "gave up");
    cr_expect_str_eq(test_read(path, NULL), "old");
    cr_expect_not(file_exists(test_path("out.part")));

    assert_ok(file_write_whole(path, "new", 3));
    cr_expect_str_eq(test_read(path, NULL), "new");

    Error *error = file_write_whole(test_path("absent/out"), "new", 3);
    cr_expect(error && error->status == STATUS_FAILURE && strstr(error->message, "absent/out"));
    error_free(error);
}

Test(file, folders_are_made_with_their_parents) {
    assert_ok(folder_create(test_path("a/b//c/")));
    assert_ok(folder_create(test_path("a/b")));
    cr_expect(file_exists(test_path("a/b/c")));
    test_text_file("plain", "");
    expect_refusal(folder_create(test_path("plain/run")), "plain/run", "Not a directory");
}

Test(file, paths) {
    Arena *arena = test_arena();
    const char *cases[][2] = {
        {path_join(arena, "a", "b"), "a/b"},      {path_join(arena, "a/", "b"), "a/b"},
        {path_join(arena, ".", "b"), "b"},        {path_join(arena, "a", "/b"), "/b"},
        {path_folder(arena, "a/b/c.cfg"), "a/b"}, {path_folder(arena, "c.cfg"), "."},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) cr_expect_str_eq(cases[i][0], cases[i][1], "row %d", i);
}

Test(file, part_of_a_tensor_reads_alike_from_memory_and_disk) {
    enum { COUNT = 10000, FIRST = 7 };
    static int16_t stored[1 + COUNT];
    for (int i = 0; i < COUNT; i++) stored[1 + i] = (int16_t)(i - 5000);
    TensorRef tensors[] = {
        {DTYPE_I16, SHAPE(COUNT), stored + 1},
        {DTYPE_I16, SHAPE(COUNT), .path = test_file("values", stored, sizeof stored), .offset = 2},
    };
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        float *values = test_floats(COUNT);
        int wrong = 0;
        assert_ok(tensor_ref_read(&tensors[i], FIRST, COUNT - FIRST, DTYPE_F32, values));
        for (int j = FIRST; j < COUNT; j++) wrong += values[j - FIRST] != (float)(j - 5000);
        cr_expect_eq(wrong, 0, "row %d", i);
    }
}
