#include "orchestrator/job/keys.h"

#include <string.h>
#include <strings.h>

const Key *key_member(const Key *group, const char *name) {
    for (const Key *key = group->members; key->name; key++)
        if (!strcmp(key->name, name)) return key;
    return NULL;
}

int key_chosen_kind(const Key *group, const void *record) {
    const Key *kind = key_member(group, "kind");
    return kind ? *(const int *)((const char *)record + kind->offset) : 0;
}

bool key_has_default(const Key *key) {
    bool is_scalar =
        key->type == KEY_BOOL || key->type == KEY_INTEGER || key->type == KEY_NUMBER || key->type == KEY_CHOICE;
    return is_scalar && !key->need && !key->derived && key->fallback >= key->range.least;
}

void key_add_choices(const Key *key, unsigned among, Text *text) {
    int left = 0;
    for (int i = 0; i < key->choices.count; i++) left += key->choices.names[i] && (among >> i & 1);
    for (int i = 0; i < key->choices.count; i++) {
        if (!key->choices.names[i] || !(among >> i & 1)) continue;
        left--;
        text_add(text, "\"%s\"%s", key->choices.names[i], left > 1 ? ", " : left ? " or " : "");
    }
}

const char *key_path(Arena *arena, const char *path, const char *name) {
    return arena_format(arena, "%s%s%s", path, path[0] ? "." : "", name);
}

// The dotted name of a key that is called `name`, in `group` or the groups within it.
static const char *find_anywhere(Arena *arena, const Key *group, const char *path, const char *name) {
    const char *found = NULL;
    for (const Key *key = group->members; key->name && !found; key++) {
        if (!strcasecmp(key->name, name))
            found = key_path(arena, path, key->name);
        else if (key->type == KEY_GROUP)
            found = find_anywhere(arena, key, key_path(arena, path, key->name), name);
    }
    return found;
}

Error *key_unknown(const Key *group, const char *path, const char *typed) {
    Arena arena = {0};
    Text known = {0};
    Nearest nearest = {typed};
    for (const Key *key = group->members; key->name; key++) {
        nearest_offer(&nearest, key->name);
        if (key_member(group, key->name) == key) text_add(&known, "%s%s", known.length ? ", " : "", key->name);
    }
    // The right name in the wrong group is likelier than a slip of several letters.
    const char *meant = nearest.edits > 1 ? find_anywhere(&arena, &job_root, "", typed) : NULL;
    if (!meant) meant = key_path(&arena, path, nearest.best);
    Error *error = error_input("unknown key; did you mean %s? The keys %s%s are %s", meant,
                               path[0] ? "of " : "at the top", path, text_chars(&known));
    text_free(&known);
    arena_free(&arena);
    return error;
}
