// The list of operators, and the manual's copy of it.
#include <stdlib.h>

#include "base/file.h"
#include "compiler/ops/families.h"
#include "tests/support/support.h"

TestSuite(operator_list, .timeout = 30);

Test(operator_list, no_name_is_taken_twice) {
    const char *family;
    for (int i = 0; onnx_family(i, &family); i++)
        for (const OnnxOp *op = onnx_family(i, &family); op->name; op++)
            cr_expect_eq(onnx_op_find("", op->name), op, "%s of the family %s is hidden by another", op->name, family);
}

static int by_text(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static void add_row(Text *table, const char *family, const OnnxOp *operators) {
    LIST(const char *) names = {0};
    for (const OnnxOp *op = operators; op->name; op++) LIST_PUSH(test_arena(), names, op->name);
    if (names.count) qsort(names.items, (size_t)names.count, sizeof *names.items, by_text);
    text_add(table, "| %s |", family);
    for (int i = 0; i < names.count; i++) text_add(table, "%s %s", i ? "," : "", names.items[i]);
    text_add(table, " |\n");
}

// The table ends the page.
Test(operator_list, the_manual_lists_todays_operators) {
    static const char heading[] = "| Family | Operators |\n|---|---|\n", fresh[] = TUTTI_BINARY_DIR "/operators.md";
    const char *printed = test_read(TUTTI_SOURCE_DIR "/docs/operators.md", NULL), *table = strstr(printed, heading);
    cr_assert_not_null(table, "docs/operators.md has lost its table");
    Text page = {0};
    text_add(&page, "%.*s%s", (int)(table - printed), printed, heading);
    const char *family;
    const OnnxOp *operators;
    for (int i = 0; (operators = onnx_family(i, &family)); i++) add_row(&page, family, operators);
    assert_ok(file_write_whole(fresh, page.chars, (int64_t)page.length));
    cr_expect(!strcmp(printed, page.chars), "docs/operators.md is stale; run: cp %s docs/", fresh);
    text_free(&page);
}
