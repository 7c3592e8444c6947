#include "tests/support/support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static char *folder;

Arena *test_arena(void) {
    static Arena arena;
    return &arena;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

const char *test_path(const char *name) {
    if (!folder) {
        const char *root = getenv("TMPDIR");
        folder = mkdtemp(path_join(test_arena(), root ? root : "/tmp", "tutti-test-XXXXXX"));
        cr_assert_not_null(folder);
        atexit(remove_folder);
    }
    return path_join(test_arena(), folder, name);
}

const char *test_file(const char *name, const void *data, size_t bytes) {
    const char *path = test_path(name);
    FILE *file = fopen(path, "wb");
    cr_assert(file && (!bytes || fwrite(data, bytes, 1, file) == 1) && !fclose(file), "cannot write %s", path);
    return path;
}

const char *test_text_file(const char *name, const char *text) { return test_file(name, text, strlen(text)); }

char *test_read(const char *path, size_t *bytes) {
    InputFile file;
    assert_ok(input_open(&file, path));
    char *data = arena_allocate(test_arena(), (size_t)file.size + 1);
    assert_ok(input_read(&file, 0, file.size, data));
    input_close(&file);
    if (bytes) *bytes = (size_t)file.size;
    return data;
}

uint64_t test_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 24;
}

float *test_floats(int64_t count) {
    float *values = ARENA_NEW(test_arena(), float, count);
    for (int64_t i = 0; i < count; i++) values[i] = (float)(test_random() >> 16) * 0x1p-23F - 1;
    return values;
}

void expect_refusal_with(Error *error, const char *const *words) {
    if (!error) {
        cr_expect_fail("no refusal that says \"%s\"", words[0]);
        return;
    }
    cr_expect_eq(error->status, STATUS_BAD_INPUT, "%s", error->message);
    for (; *words; words++) cr_expect(strstr(error->message, *words), "\"%s\" is not in: %s", *words, error->message);
    error_free(error);
}
