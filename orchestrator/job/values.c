#include "orchestrator/job/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "orchestrator/job/literal.h"
#include "orchestrator/job/origins.h"

Error *value_mismatch(const config_setting_t *setting, const char *wanted) {
    Text given = {0};
    switch (config_setting_type(setting)) {
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64: text_add(&given, "%lld", config_setting_get_int64(setting)); break;
    case CONFIG_TYPE_FLOAT: literal_add_number(&given, config_setting_get_float(setting)); break;
    case CONFIG_TYPE_BOOL: text_add(&given, "%s", config_setting_get_bool(setting) ? "true" : "false"); break;
    case CONFIG_TYPE_STRING: literal_add_string(&given, config_setting_get_string(setting)); break;
    default: text_add(&given, "%s", config_setting_is_group(setting) ? "a group" : "a list");
    }
    Error *error = error_input("must be %s, not %s", wanted, text_chars(&given));
    text_free(&given);
    return error;
}

static bool is_float(const config_setting_t *setting) { return config_setting_type(setting) == CONFIG_TYPE_FLOAT; }

static Error *outside_range(const Range *range, const config_setting_t *setting, double number) {
    Text wanted = {0};
    if (number < range->least)
        text_add(&wanted, "at least %.10g", range->least);
    else
        text_add(&wanted, "%s %.10g", range->excludes_most ? "below" : "at most", range->most);
    Error *error = value_mismatch(setting, text_chars(&wanted));
    text_free(&wanted);
    return error;
}

static Error *read_number(const Key *key, const config_setting_t *setting, double *number) {
    if (!config_setting_is_number(setting))
        return value_mismatch(setting, key->type == KEY_INTEGER ? "a whole number" : "a number");
    *number = is_float(setting) ? config_setting_get_float(setting) : (double)config_setting_get_int64(setting);
    if (!isfinite(*number)) return value_mismatch(setting, "a finite number");
    const Range *range = &key->range;
    bool too_large = range->excludes_most ? *number >= range->most : *number > range->most;
    return *number < range->least || too_large ? outside_range(range, setting, *number) : NULL;
}

// 1e5 counts as whole, as far as a double is exact.
static Error *read_integer(const Key *key, const config_setting_t *setting, int64_t *integer) {
    double number = 0;
    TRY(read_number(key, setting, &number));
    if (is_float(setting) && (number != floor(number) || fabs(number) > 0x1p53))
        return value_mismatch(setting, "a whole number");
    *integer = is_float(setting) ? (int64_t)number : config_setting_get_int64(setting);
    return NULL;
}

static Error *read_bool(const config_setting_t *setting, bool *truth) {
    if (config_setting_type(setting) != CONFIG_TYPE_BOOL) return value_mismatch(setting, "true or false");
    *truth = config_setting_get_bool(setting);
    return NULL;
}

static Error *read_choice(const Key *key, const config_setting_t *setting, int *choice) {
    const char *typed = config_setting_get_string(setting);
    Nearest nearest = {typed};
    for (*choice = 0; typed && *choice < key->choices.count; ++*choice) {
        const char *name = key->choices.names[*choice];
        if (name && !strcasecmp(name, typed)) return NULL;
        if (name) nearest_offer(&nearest, name);
    }
    Text choices = {0};
    key_add_choices(key, ~0U, &choices);
    Error *error = value_mismatch(setting, text_chars(&choices));
    text_free(&choices);
    if (!nearest.is_near) return error;
    return error_first(error_input("%s; did you mean \"%s\"?", error->message, nearest.best), error);
}

static Error *read_string(Arena *arena, const config_setting_t *setting, const char **string) {
    const char *typed = config_setting_get_string(setting);
    if (!typed) return value_mismatch(setting, "a string in double quotes");
    if (!typed[0]) return error_input("the string \"\" is empty; give a value, or leave the key out");
    *string = arena_format(arena, "%s", typed);
    return NULL;
}

const char *value_path_from(Arena *arena, const Key *key, const char *folder, const char *path) {
    const char *joined = path_join(arena, folder, path);
    if (key->type != KEY_FILES || !strpbrk(path, "*?[") || file_exists(joined)) return joined;
    // This goes to glob(3), which must take the folder literally.
    char *escaped = arena_allocate(arena, 2 * strlen(folder) + 1), *next = escaped;
    for (const char *c = folder; *c; c++) {
        if (strchr("*?[\\", *c)) *next++ = '\\';
        *next++ = *c;
    }
    return path_join(arena, escaped, path);
}

static Error *read_path(Job *job, const Key *key, const config_setting_t *setting, const char **path) {
    const char *typed = "";
    TRY(read_string(&job->arena, setting, &typed));
    if (strpbrk(typed, "\t\n\r\f"))
        return value_mismatch(setting, "a path with / between its folders (\\t, \\n, \\r and \\f are escapes)");
    const char *folder = setting_is_overridden(setting) ? "." : path_folder(&job->arena, job->path);
    if (!strncmp(typed, "~/", 2)) { // no shell expands this in a file, and bash does not in --set output.dir=~/a
        folder = getenv("HOME");
        if (!folder || !folder[0])
            return error_input("\"%s\" starts with ~, but HOME is not set; write it in full", typed);
        typed += 1 + strspn(typed + 1, "/");
    }
    *path = value_path_from(&job->arena, key, folder, typed);
    return NULL;
}

// A lone value counts as a list of one.
static int item_count(const config_setting_t *setting) {
    return config_setting_is_list(setting) ? config_setting_length(setting) : 1;
}

static const config_setting_t *item_at(const config_setting_t *setting, int index) {
    return config_setting_is_list(setting) ? config_setting_get_elem(setting, (unsigned)index) : setting;
}

static Error *read_strings(Arena *arena, const config_setting_t *setting, Strings *strings) {
    for (int i = 0; i < item_count(setting); i++) {
        const char *string = NULL;
        TRY(read_string(arena, item_at(setting, i), &string));
        LIST_PUSH(arena, *strings, string);
    }
    return NULL;
}

static Error *read_numbers(Arena *arena, const Key *key, const config_setting_t *setting, Numbers *numbers) {
    for (int i = 0; i < item_count(setting); i++) {
        double number = 0;
        TRY(read_number(key, item_at(setting, i), &number));
        LIST_PUSH(arena, *numbers, number);
    }
    return NULL;
}

static Error *read_arrays(Arena *arena, const config_setting_t *setting, StreamSpec *stream) {
    TRY(read_strings(arena, setting, &stream->keys));
    stream->stacks_keys = config_setting_is_aggregate(setting) && stream->keys.count;
    return NULL;
}

static bool is_word(const config_setting_t *setting, const char *word) {
    const char *typed = config_setting_get_string(setting);
    return typed && !strcasecmp(typed, word);
}

static Error *read_fill(const Key *key, const config_setting_t *setting, StreamSpec *stream) {
    stream->fill = is_word(setting, "positions") ? FILL_POSITIONS : is_word(setting, "mask") ? FILL_MASK : FILL_NUMBER;
    if (stream->fill != FILL_NUMBER) return NULL;
    if (!config_setting_is_number(setting)) return value_mismatch(setting, "a number, \"mask\" or \"positions\"");
    return read_number(key, setting, &stream->fill_number);
}

static Error *read_missing(const Key *key, const config_setting_t *setting, StreamSpec *stream) {
    stream->missing = is_word(setting, "skip") ? MISSING_SKIP : MISSING_NUMBER;
    if (stream->missing == MISSING_SKIP) return NULL;
    if (!config_setting_is_number(setting)) return value_mismatch(setting, "a number or \"skip\"");
    return read_number(key, setting, &stream->missing_number);
}

Error *value_read(Job *job, const Key *key, const config_setting_t *setting, void *field) {
    switch (key->type) {
    case KEY_BOOL: return read_bool(setting, field);
    case KEY_INTEGER: return read_integer(key, setting, field);
    case KEY_NUMBER: return read_number(key, setting, field);
    case KEY_CHOICE: return read_choice(key, setting, field);
    case KEY_STRING: return read_string(&job->arena, setting, field);
    case KEY_STRINGS: return read_strings(&job->arena, setting, field);
    case KEY_NUMBERS: return read_numbers(&job->arena, key, setting, field);
    case KEY_ARRAYS: return read_arrays(&job->arena, setting, field);
    case KEY_FILL: return read_fill(key, setting, field);
    case KEY_MISSING: return read_missing(key, setting, field);
    default: return read_path(job, key, setting, field);
    }
}

void value_set_default(const Key *key, void *field) {
    if (key->type == KEY_BOOL) *(bool *)field = key->fallback != 0;
    if (key->type == KEY_INTEGER) *(int64_t *)field = (int64_t)key->fallback;
    if (key->type == KEY_NUMBER) *(double *)field = key->fallback;
    if (key->type == KEY_CHOICE) *(int *)field = (int)key->fallback;
}

bool value_is_default(const Key *key, const void *field) {
    switch (key->type) {
    case KEY_BOOL: return *(const bool *)field == (key->fallback != 0);
    case KEY_INTEGER: return *(const int64_t *)field == (int64_t)key->fallback;
    case KEY_NUMBER: return *(const double *)field == key->fallback;
    case KEY_CHOICE: return *(const int *)field == (int)key->fallback;
    case KEY_STRINGS: return !((const Strings *)field)->count;
    case KEY_NUMBERS: return !((const Numbers *)field)->count;
    case KEY_ARRAYS: return !((const StreamSpec *)field)->keys.count;
    case KEY_FILL: return ((const StreamSpec *)field)->fill == FILL_NONE;
    case KEY_MISSING: return ((const StreamSpec *)field)->missing == MISSING_REFUSED;
    default: return !*(const char *const *)field;
    }
}
