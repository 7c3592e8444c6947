// tests/support/support.h: what tests of every layer share.
#pragma once

#include <criterion/criterion.h>
#include <stdint.h>

#include "base/arena.h"

// Lives until the test's process ends.
Arena *test_arena(void);
// A path in this test's own folder, which is removed when the test ends.
const char *test_path(const char *name);
// Writes a file there and returns its path.
const char *test_file(const char *name, const void *data, size_t bytes);
const char *test_text_file(const char *name, const char *text);
// The whole file, terminated. `bytes` may be NULL.
char *test_read(const char *path, size_t *bytes);

// A seeded sequence, the same in every run.
uint64_t test_random(void);
static inline int64_t test_below(int64_t end) { return (int64_t)(test_random() % (uint64_t)end); }
// From 1 to `most`, with small sizes far likelier than large ones.
static inline int64_t test_size(int64_t most) { return 1 + test_below(1 + test_below(1 + test_below(most))); }
// Uniform in [-1, 1).
float *test_floats(int64_t count);

// Ends the test if there is an error, showing its message.
#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        Error *outcome = (call);                                                                                       \
        if (outcome) cr_assert_fail("%s", outcome->message);                                                           \
    } while (0)

// Expects bad input whose message holds each of the words, and frees the error. The words end at the first NULL.
#define expect_refusal(error, ...) expect_refusal_with(error, (const char *const[]){__VA_ARGS__, NULL})
void expect_refusal_with(Error *error, const char *const *words);
