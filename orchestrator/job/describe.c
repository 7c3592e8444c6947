// The table of keys as a reference for people.
#include "orchestrator/job/literal.h"
#include "orchestrator/job/values.h"

static void add_default(Text *text, const Key *key, const char *quote) {
    static const char *const needs[] = {[NEED_NEVER] = "",
                                        [NEED_TO_TRAIN] = "required to train",
                                        [NEED_TO_SCORE] = "required, except to predict",
                                        [NEED_ALWAYS] = "required"};
    if (!key_has_default(key)) {
        text_add(text, "%s", key->derived ? key->derived : needs[key->need]);
        return;
    }
    union {
        bool truth;
        int choice;
        int64_t integer;
        double number;
    } field = {0};
    value_set_default(key, &field);
    text_add(text, "%s", quote);
    literal_add_value(text, key, &field, ".");
    text_add(text, "%s", quote);
}

static void add_meaning(Text *text, const Key *group, const Key *key) {
    text_add(text, "%s", key->help);
    if (key->type == KEY_CHOICE) {
        text_add(text, " One of ");
        key_add_choices(key, ~0U, text);
        text_add(text, ".");
    }
    if (key->kinds) {
        text_add(text, " With kind ");
        key_add_choices(key_member(group, "kind"), key->kinds, text);
        text_add(text, ".");
    }
}

static void add_row(Text *text, bool markdown, const Key *group, const Key *key, const char *path) {
    Text fallback = {0}, meaning = {0};
    add_default(&fallback, key, markdown ? "`" : "");
    add_meaning(&meaning, group, key);
    if (markdown)
        text_add(text, "| `%s` | %s | %s |\n", path, text_chars(&fallback), text_chars(&meaning));
    else if (fallback.length)
        text_add(text, "  %s (%s)\n      %s\n", path, text_chars(&fallback), text_chars(&meaning));
    else
        text_add(text, "  %s\n      %s\n", path, text_chars(&meaning));
    text_free(&fallback);
    text_free(&meaning);
}

static void describe(Arena *arena, Text *text, bool markdown, const Key *group, const Key *key, const char *path) {
    if (key->type != KEY_GROUP) add_row(text, markdown, group, key, path);
    if (key->type == KEY_LIST) path = key_path(arena, path, key_member(key, "name") ? "NAME" : "INDEX");
    if (!key->members) return;
    for (const Key *member = key->members; member->name; member++) {
        if (key->is_shared_with_parent && key_member(group, member->name)) continue;
        describe(arena, text, markdown, key, member, key_path(arena, path, member->name));
    }
}

void job_describe_keys(bool markdown, Text *text) {
    Arena arena = {0};
    for (const Key *key = job_root.members; key->name; key++) {
        if (key != job_root.members) text_add(text, "\n");
        if (markdown) text_add(text, "### %s\n\n| Key | Default | Meaning |\n|---|---|---|\n", key->name);
        describe(&arena, text, markdown, &job_root, key, key->name);
    }
    arena_free(&arena);
}
