// Arenas, lists, tables, text and errors.
#include <stdalign.h>
#include <string.h>

#include "base/table.h"
#include "base/text.h"
#include "tests/support/support.h"

TestSuite(containers, .timeout = 20);

Test(containers, arena_memory_is_zeroed_aligned_and_separate) {
    Arena arena = {0};
    int wrong = 0;
    for (int i = 0; i < 300; i++) {
        size_t bytes = (size_t)test_below(i % 10 ? 300 : 50000);
        char *memory = arena_allocate(&arena, bytes);
        wrong += (uintptr_t)memory % alignof(max_align_t) || memchr(memory, 1, bytes);
        memset(memory, 1, bytes);
    }
    cr_expect_eq(wrong, 0);
    arena_free(&arena);
}

Test(containers, a_list_can_push_its_own_item_while_growing) {
    LIST(int) list = {0};
    LIST_PUSH(test_arena(), list, 0);
    for (int i = 1; i < 1000; i++) LIST_PUSH(test_arena(), list, list.items[list.count - 1] + i);
    cr_expect_eq(list.count, 1000);
    cr_expect_eq(list.items[999], 999 * 1000 / 2);
}

Test(containers, a_table_agrees_with_an_array) {
    enum { KEYS = 500 };
    char *names[KEYS], *expected[KEYS] = {0};
    Table table = {0};
    int wrong = 0;
    for (int i = 0; i < KEYS; i++) names[i] = arena_format(test_arena(), "%.0d", i); // the first is empty
    for (int i = 0; i < 20 * KEYS; i++) {
        int64_t key = test_below(KEYS);
        wrong += table_get(&table, arena_format(test_arena(), "%s", names[key])) != expected[key];
        expected[key] = test_below(4) ? names[test_below(KEYS)] : NULL;
        table_put(test_arena(), &table, names[key], expected[key]);
    }
    cr_expect_eq(wrong, 0);
}

Test(containers, table_keys_may_hold_zero_bytes) {
    Table table = {0};
    table_put_bytes(test_arena(), &table, "a\0b", 3, &table);
    cr_expect_eq(table_get_bytes(&table, "a\0b", 3), &table);
    cr_expect_null(table_get_bytes(&table, "a\0c", 3));
    cr_expect_null(table_get(&table, "a"));
}

Test(containers, text_grows) {
    Text text = {0};
    cr_expect_str_empty(text_chars(&text));
    for (int i = 0; i < 1000; i++) text_add(&text, "%03d", i);
    cr_expect_eq(text.length, 3000);
    cr_expect_str_eq(text.chars + 2991, "997998999");
    text_free(&text);
}

Test(containers, numbers_are_exact_in_few_digits) {
    static const struct {
        double number;
        const char *text;
    } cases[] = {
        {0.1, "0.1"}, {-3, "-3"}, {1e-8, "1e-08"}, {1.0 / 3, "0.3333333333333333"}, {0.1 + 0.2, "0.30000000000000004"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        NumberText text = number_text(cases[i].number);
        cr_expect_str_eq(text.chars, cases[i].text, "row %d", i);
    }
}

Test(containers, the_nearest_name_is_suggested) {
    static const char *const known[] = {"sgd", "adam", "adamw", "lamb"};
    static const struct {
        const char *typed, *best;
        int edits;
    } cases[] = {{"adanw", "adamw", 1}, {"SGD", "sgd", 0}, {"lmab", "lamb", 1}, {"ada", "adam", 1}, {"", "sgd", 3}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Nearest nearest = {cases[i].typed};
        for (int j = 0; j < COUNT_OF(known); j++) nearest_offer(&nearest, known[j]);
        cr_expect_str_eq(nearest.best, cases[i].best, "row %d", i);
        cr_expect_eq(nearest.edits, cases[i].edits, "row %d", i);
    }
}

Test(containers, only_a_near_name_is_offered) {
    static const char *const known[] = {"x", "logits", "fc1.weight", "/fc1/Gemm_output_0", "label", "mask", "y", "z"};
    static const struct {
        int offered;
        const char *typed, *hint;
    } cases[] = {
        {8, "logit", "; the nearest is \"logits\""},
        {8, "X", "; the nearest is \"x\""},
        {8, "fc2.wieght", "; the nearest is \"fc1.weight\""},
        {8, "/fc1/Gemm", "; the nearest is \"/fc1/Gemm_output_0\""},
        {0, "output", ""},
        {1, "w", "; there is only \"x\""},
        {2, "loss", "; there are \"x\", \"logits\""},
        {8, "fc1.bias",
         "; there are \"x\", \"logits\", \"fc1.weight\", \"/fc1/Gemm_output_0\", \"label\", \"mask\" and 2 more"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Nearest nearest = {cases[i].typed};
        for (int j = 0; j < cases[i].offered; j++) nearest_offer(&nearest, known[j]);
        Hint hint = nearest_hint(&nearest);
        cr_expect_str_eq(hint.chars, cases[i].hint, "row %d: %s", i, hint.chars);
    }
}

Test(containers, errors_gather_context_and_keep_the_first) {
    Error *error = error_wrap(error_wrap(error_input("%s", "100%d"), "node %d", 3), "a.onnx");
    expect_refusal(error_first(error, error_failure("later")), "a.onnx: node 3: 100%d");
    cr_expect_null(error_wrap(NULL, "nothing"));
}
