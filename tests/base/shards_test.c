#include <string.h>
#include <unistd.h>

#include "base/shards.h"
#include "tests/support/runs.h"

#define FIRST "m-00001-of-00002.safetensors"
#define SECOND "m-00002-of-00002.safetensors"
#define INDEX(a, b) "{\"metadata\": {}, \"weight_map\": {\"a\": " a ", \"b\": " b "}}"
#define QUOTED(text) "\"" text "\""

static void write_shards(void) {
    assert_ok(folder_create(test_path("in")));
    test_save_weight("in/" FIRST, "a", SHAPE(1), (float[]){1});
    test_save_weight("in/" SECOND, "b", SHAPE(1), (float[]){2});
    test_text_file("in/m.safetensors.index.json", INDEX(QUOTED(FIRST), QUOTED(SECOND)));
}

static Error *open_shards(const char *source) { return shards_open(test_arena(), test_path(source), &(Shards){0}); }

Test(shards, an_index_and_a_pattern_give_each_tensor_once) {
    static const char *const sources[] = {"in/m.safetensors.index.json", "in/*.index.json", "in/m-*", "in/*",
                                          "cache/m.safetensors.index.json"};
    static const char *const files[] = {FIRST, SECOND, "m.safetensors.index.json"};
    write_shards();
    assert_ok(folder_create(test_path("cache"))); // all links, as Hugging Face keeps them
    for (int i = 0; i < COUNT_OF(files); i++)
        cr_assert_eq(
            symlink(path_join(test_arena(), "../in", files[i]), test_path(path_join(test_arena(), "cache", files[i]))),
            0);
    for (int i = 0; i < COUNT_OF(sources); i++) {
        Shards shards;
        assert_ok(shards_open(test_arena(), test_path(sources[i]), &shards));
        cr_assert(shards.paths.count == 2 && shards.tensors.count == 2, "%s", sources[i]);
        for (int j = 0; j < 2; j++) {
            float value = 0;
            assert_ok(tensor_ref_read(&shards.tensors.items[j].tensor, 0, 1, DTYPE_F32, &value));
            cr_expect_eq(value, strcmp(shards.tensors.items[j].name, "a") ? 2 : 1, "%s", sources[i]);
        }
    }
}

Test(shards, a_bad_index_is_named_with_its_fault) {
    static const struct {
        const char *index, *words[4];
    } cases[] = {
        {"", {"bad.index.json", "damaged"}},
        {"{\"weight_map\": {\"a\": \"m-0", {"bad.index.json", "damaged", "line 1"}},
        {"{\"weight_map\": {\"a\": \"x\", \"a\": \"y\"}}", {"damaged", "duplicate"}},
        {"{\"weight_map\": {}}", {"damaged", "weight_map"}},
        {"[1]", {"damaged", "weight_map"}},
        {INDEX(QUOTED(FIRST), "3"), {"damaged", "\"b\""}},
        {INDEX(QUOTED(FIRST), QUOTED("gone")), {"bad.index.json", "in/gone", "No such file"}},
        {INDEX(QUOTED(FIRST), QUOTED("../outside")), {"\"b\"", "../outside", "outside its folder"}},
        {INDEX(QUOTED(FIRST), QUOTED("/outside")), {"\"b\"", "outside its folder"}},
        {INDEX(QUOTED(FIRST), QUOTED("link")), {"in/link", "link to outside"}},
        {INDEX(QUOTED(FIRST), QUOTED(FIRST)), {"\"b\"", FIRST, "lacks"}},
        {INDEX(QUOTED(SECOND), QUOTED(FIRST)), {"\"a\"", SECOND, "lacks"}},
        {INDEX(QUOTED(FIRST), QUOTED("again")), {"\"a\" is in both", FIRST, "in/again"}},
    };
    write_shards();
    test_save_weight("outside", "b", SHAPE(1), (float[]){3});
    test_save_weight("in/again", "a", SHAPE(1), (float[]){4});
    cr_assert_eq(symlink("../outside", test_path("in/link")), 0);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_text_file("in/bad.index.json", cases[i].index);
        expect_refusal_with(open_shards("in/bad.index.json"), cases[i].words);
    }
}

Test(shards, a_pattern_misses_no_shard_and_repeats_no_tensor) {
    write_shards();
    expect_refusal(open_shards("in/other-*"), "no file matches", "in/other-*");
    test_save_weight("in/old.safetensors", "b", SHAPE(1), (float[]){3});
    expect_refusal(open_shards("in/*.safetensors"), "\"b\" is in both", SECOND, "old.safetensors");
    cr_assert_eq(unlink(test_path("in/" SECOND)), 0);
    expect_refusal(open_shards("in/m-*"), SECOND, "No such file");
    assert_ok(open_shards("in/" FIRST));
}
