// tests/check_skips, on made-up output of the tests.
#include <string.h>

#include "tests/support/launch.h"

TestSuite(skips, .timeout = 600);

Test(skips, are_counted_and_fail_unless_the_machine_excuses_them) {
    static const struct {
        const char *line, *flags, *counts;
        int status;
    } cases[] = {
        {"[PASS] a::b: (0.00s)", "", "Skipped: 0 | Should have run: 0"},
        {"[SKIP] a::b: this needs the sanitizer build", "", "Skipped: 1 | Should have run: 0"},
        {"[SKIP] a::b: this needs the sanitizer build", "--sanitize", "Skipped: 1 | Should have run: 1", 1},
        {"[SKIP] a::b: it is slow", "--filtered", "Skipped: 1 | Should have run: 1", 1},
        {"[SKIP] a::b: Test is disabled", "", "Skipped: 1 | Should have run: 1", 1},
        {"[SKIP] a::b: Test is disabled", "--filtered", "Skipped: 0 | Should have run: 0"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_text_file("log", arena_format(test_arena(), "[RUN ] a::b\n%s\n", cases[i].line));
        Outcome outcome = test_run(1, "'" TUTTI_SOURCE_DIR "/tests/check_skips' log %s", cases[i].flags);
        cr_expect(outcome.status == cases[i].status && strstr(outcome.out, cases[i].counts), "row %d: %d, %s%s", i,
                  outcome.status, outcome.out, outcome.err);
    }
}
