#include <string.h>

#include "base/warnings.h"
#include "tests/support/support.h"

Test(warnings, a_line_shows_its_kind_and_stands_once) {
    Warnings warnings = {0};
    for (int i = 0; i < 2; i++) warnings_add(&warnings, WARNING_STRAGGLER, "rank %d is slow", 3);
    warnings_add(&warnings, WARNING_STRAGGLER, "rank 4 is slow");
    cr_assert_eq(warnings.list.count, 2);
    cr_expect_str_eq(warnings.list.items[0].line, "straggler: rank 3 is slow");
    cr_expect(warnings_have(&warnings, WARNING_STRAGGLER) && !warnings_have(&warnings, WARNING_NO_DROPOUT));
    warnings_free(&warnings);
}

Test(warnings, every_kind_has_a_name_of_its_own_and_is_in_the_manual) {
    const char *manual = test_read(TUTTI_SOURCE_DIR "/docs/warnings.md", NULL);
    for (WarningKind kind = 0, found; kind < WARNING_KIND_COUNT; kind++) {
        const char *name = warning_kind_name(kind);
        cr_expect(warning_kind_find(name, &found) && found == kind, "%s", name);
        cr_expect(strstr(manual, arena_format(test_arena(), "`%s`", name)), "docs/warnings.md lacks %s", name);
    }
}
