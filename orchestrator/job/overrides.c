// --set. It edits the parsed file, so overrides are checked like everything else.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "orchestrator/job/phases.h"
#include "orchestrator/job/syntax.h"

static char *trimmed(Arena *arena, const char *text, size_t length) {
    for (; length && isspace((unsigned char)*text); length--) text++;
    while (length && isspace((unsigned char)text[length - 1])) length--;
    return arena_format(arena, "%.*s", (int)length, text);
}

static bool is_between(const char *text, char first, char last) {
    size_t length = strlen(text);
    return length >= 2 && text[0] == first && text[length - 1] == last;
}

static void add_copy(config_setting_t *parent, const char *name, const config_setting_t *from) {
    config_setting_t *to = config_setting_add(parent, name, config_setting_type(from));
    switch (config_setting_type(from)) {
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64: config_setting_set_int64(to, config_setting_get_int64(from)); break;
    case CONFIG_TYPE_FLOAT: config_setting_set_float(to, config_setting_get_float(from)); break;
    case CONFIG_TYPE_BOOL: config_setting_set_bool(to, config_setting_get_bool(from)); break;
    case CONFIG_TYPE_STRING: config_setting_set_string(to, config_setting_get_string(from)); break;
    default:
        for (int i = 0; i < config_setting_length(from); i++) {
            const config_setting_t *child = config_setting_get_elem(from, (unsigned)i);
            add_copy(to, config_setting_name(child), child);
        }
    }
}

static Error *add_parsed(Arena *arena, config_setting_t *parent, const char *name, const char *value) {
    config_t config;
    config_init(&config);
    Error *error = syntax_parse_value(arena, value, &config);
    if (!error) add_copy(parent, name, config_setting_get_elem(config_root_setting(&config), 0));
    config_destroy(&config);
    return error;
}

// False if the word is neither a number nor a truth value.
static bool add_number_or_bool(config_setting_t *parent, const char *name, const char *word) {
    char *end;
    errno = 0;
    long long integer = strtoll(word, &end, 10);
    if (end > word && !*end && !errno)
        return config_setting_set_int64(config_setting_add(parent, name, CONFIG_TYPE_INT64), integer);
    double number = strtod(word, &end);
    if (end > word && !*end)
        return config_setting_set_float(config_setting_add(parent, name, CONFIG_TYPE_FLOAT), number);
    bool truth = !strcasecmp(word, "true");
    if (!truth && strcasecmp(word, "false") != 0) return false;
    return config_setting_set_bool(config_setting_add(parent, name, CONFIG_TYPE_BOOL), truth);
}

// The key decides what an unquoted word is: output.dir=2024 is a string.
static void add_word(Arena *arena, config_setting_t *parent, const char *name, const Key *key, const char *word) {
    bool is_text = key->type == KEY_STRING || key->type == KEY_STRINGS || key->type == KEY_ARRAYS ||
                   key->type == KEY_PATH || key->type == KEY_FILES || key->type == KEY_CHOICE;
    if (!is_text && add_number_or_bool(parent, name, word)) return;
    if (is_between(word, '\'', '\'')) word = arena_format(arena, "%.*s", (int)strlen(word) - 2, word + 1);
    config_setting_set_string(config_setting_add(parent, name, CONFIG_TYPE_STRING), word);
}

// [a, b], which is what a shell leaves of ["a", "b"].
static void add_words(Arena *arena, config_setting_t *group, const Key *key, const char *value) {
    config_setting_t *list = config_setting_add(group, key->name, CONFIG_TYPE_LIST);
    char *rest = trimmed(arena, value + 1, strlen(value) - 2);
    while (rest && rest[0]) {
        const char *word = strsep(&rest, ",");
        add_word(arena, list, NULL, key, trimmed(arena, word, strlen(word)));
    }
}

static Error *add_value(Arena *arena, config_setting_t *group, const Key *key, const char *value) {
    bool takes_several = key->type == KEY_STRINGS || key->type == KEY_ARRAYS || key->type == KEY_NUMBERS;
    bool is_list = takes_several && (is_between(value, '[', ']') || is_between(value, '(', ')'));
    bool has_quotes = takes_several ? strchr(value, '"') != NULL : is_between(value, '"', '"');
    if (key->members || has_quotes) return add_parsed(arena, group, key->name, value);
    if (is_list)
        add_words(arena, group, key, value);
    else
        add_word(arena, group, key->name, key, value);
    return NULL;
}

// A length on the command line replaces the file's, in whichever unit that is.
static void drop_other_length(config_setting_t *group, const Key *key) {
    const char *other = NULL;
    if (key->offset == offsetof(Job, train.steps)) other = "epochs";
    if (key->offset == offsetof(Job, train.epochs)) other = "steps";
    const config_setting_t *setting = other ? config_setting_get_member(group, other) : NULL;
    if (setting && !setting_is_overridden(setting)) config_setting_remove(group, other);
}

static Error *replace(Arena *arena, config_setting_t *group, const Key *key, const char *value) {
    config_setting_remove(group, key->name);
    if (!value[0]) return NULL;
    TRY(add_value(arena, group, key, value));
    setting_mark_overridden(config_setting_get_member(group, key->name));
    drop_other_length(group, key);
    return NULL;
}

static Error *no_such_entry(const config_setting_t *list, const char *path) {
    Text entries = {0};
    for (int i = 0; i < config_setting_length(list); i++) {
        const char *name = setting_entry_name(config_setting_get_elem(list, (unsigned)i));
        text_add(&entries, "%s", i ? ", " : "");
        if (name)
            text_add(&entries, "\"%s\"", name);
        else
            text_add(&entries, "%d", i);
    }
    Error *error = error_input("%s has no such entry (it has %s); to add one, set the whole list: %s=({ ... })", path,
                               entries.length ? entries.chars : "none", path);
    text_free(&entries);
    return error;
}

// Walks down the `rest` of the `dotted` key, in the table and the settings together.
static Error *assign(Arena *arena, const Key *keys, config_setting_t *group, const char *dotted, const char *rest,
                     const char *value) {
    const char *path = arena_format(arena, "%.*s", max_int((int)(rest - dotted) - 1, 0), dotted);
    if (!config_setting_is_group(group)) return error_input("%s must be a group in { }; correct the job file", path);
    const char *end = strchrnul(rest, '.'), *name = trimmed(arena, rest, (size_t)(end - rest));
    const Key *key = key_member(keys, name);
    if (!key) return key_unknown(keys, path, name);
    if (!*end) return replace(arena, group, key, value);

    path = key_path(arena, path, name);
    if (!key->members) return error_input("%s has no keys within it; write --set %s=VALUE", path, path);
    config_setting_t *inner = config_setting_get_member(group, name);
    if (!inner) inner = config_setting_add(group, name, key->type == KEY_LIST ? CONFIG_TYPE_LIST : CONFIG_TYPE_GROUP);
    rest = end + 1;
    if (key->type == KEY_GROUP) return assign(arena, key, inner, dotted, rest, value);

    config_setting_t *entry = setting_entry(inner, &rest);
    if (!entry) return no_such_entry(inner, path);
    if (!rest[0]) return error_input("this is a whole entry; set one of its keys, such as %s", key->members->name);
    return assign(arena, key, entry, dotted, rest, value);
}

Error *job_override(Job *job, const char *assignment) {
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment)
        return error_input("--set %s: this must be KEY=VALUE, as in --set optimizer.lr=3e-4", assignment);
    const char *key = trimmed(&job->arena, assignment, (size_t)(equals - assignment));
    const char *value = trimmed(&job->arena, equals + 1, strlen(equals + 1));
    config_setting_t *root = config_root_setting(&job->origins->config);
    return error_wrap(assign(&job->arena, &job_root, root, key, key, value), "--set %s", key);
}
