// Criterion's runner leaks a little of its own when tests run side by side. A suppression by library would hide the
// tests' leaks too, since Criterion is on their stacks, so the check is turned off in that one process.
#include <criterion/criterion.h>
#include <criterion/hooks.h>

static int is_runner;

ReportHook(PRE_ALL)(struct criterion_test_set *tests) {
    (void)tests;
    is_runner = 1;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer looks for this name
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) { return is_runner; }
// NOLINTEND(bugprone-reserved-identifier)
