#include <limits.h>
#include <string.h>

#include "base/tensor_files.h"
#include "tests/support/support.h"

Test(tensor_files, names_are_escaped_only_where_they_would_share_a_file) {
    static const struct {
        const char *name, *path;
    } cases[] = {
        {"../grad:w-1", "out/.._grad_w-1.npy"},
        {"größe", "out/gr__e.npy"},
        {"größe", "out/gr__e.npy"},
        {"予測", "out/予測.npy"},
        {"確率", "out/確率.npy"},
        {"__", "out/__.npy"},
        {"/\n", "out/%2F%0A.npy"},
        {"a/b", "out/a%2Fb.npy"},
        {"a_b", "out/a_b.npy"},
        {"a%2Fb", "out/a_2Fb.npy"},
        {"a%b", "out/a%25b.npy"},
        {"a\u2028b", "out/a%E2%80%A8b.npy"},
        {"a\xC2\x9Bz", "out/a%C2%9Bz.npy"},
        {"a\xE4z", "out/a%E4z.npy"},        // Latin-1
        {"a\xC0\xAFz", "out/a%C0%AFz.npy"}, // a slash in too many bytes
    };
    const char *names[COUNT_OF(cases)];
    for (int i = 0; i < COUNT_OF(cases); i++) names[i] = cases[i].name;
    const char **paths = paths_for_tensors(test_arena(), "out", names, COUNT_OF(cases));
    for (int i = 0; i < COUNT_OF(cases); i++) cr_expect_str_eq(paths[i], cases[i].path, "row %d: %s", i, paths[i]);
}

Test(tensor_files, long_names_fit_and_stay_apart) {
    const char *names[] = {arena_format(test_arena(), "%0300d", 1), arena_format(test_arena(), "%0300d", 2),
                           arena_format(test_arena(), "%0251d", 3)};
    const char **paths = paths_for_tensors(test_arena(), ".", names, COUNT_OF(names));
    cr_expect_str_neq(paths[0], paths[1]);
    cr_expect_leq(strlen(paths[0]) + strlen(".part"), NAME_MAX);
    cr_expect_str_eq(paths[2], arena_format(test_arena(), "%s.npy", names[2]));
}
