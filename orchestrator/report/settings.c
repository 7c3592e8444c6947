#include "orchestrator/report/settings.h"

#include <stdlib.h>

#include "orchestrator/job/job.h"
#include "orchestrator/job/literal.h"
#include "orchestrator/job/syntax.h"

static void add_value(Text *text, const config_setting_t *setting) {
    switch (config_setting_type(setting)) {
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64: text_add(text, "%lld", config_setting_get_int64(setting)); break;
    case CONFIG_TYPE_FLOAT: text_add(text, "%s", number_text(config_setting_get_float(setting)).chars); break;
    case CONFIG_TYPE_BOOL: text_add(text, "%s", config_setting_get_bool(setting) ? "true" : "false"); break;
    case CONFIG_TYPE_STRING: literal_add_string(text, config_setting_get_string(setting)); break;
    default:
        text_add(text, "[");
        for (int i = 0; i < config_setting_length(setting); i++) {
            if (i) text_add(text, ", ");
            add_value(text, config_setting_get_elem(setting, (unsigned)i));
        }
        text_add(text, "]");
    }
}

static char *value_text(Arena *arena, const config_setting_t *setting) {
    if (config_setting_type(setting) == CONFIG_TYPE_STRING)
        return arena_format(arena, "%s", config_setting_get_string(setting));
    Text text = {0};
    add_value(&text, setting);
    return arena_take_text(arena, &text);
}

static bool holds_keys(const config_setting_t *setting) {
    if (config_setting_is_group(setting)) return true;
    const config_setting_t *first = config_setting_is_list(setting) ? config_setting_get_elem(setting, 0) : NULL;
    return first && config_setting_is_group(first);
}

static const char *name_within_parent(Arena *arena, const config_setting_t *setting, int index) {
    const char *name = config_setting_name(setting);
    if (name || config_setting_lookup_string(setting, "name", &name)) return name;
    return arena_format(arena, "%d", index);
}

static void add_members(Arena *arena, Settings *settings, const char *prefix, const config_setting_t *parent) {
    for (int i = 0; i < config_setting_length(parent); i++) {
        const config_setting_t *member = config_setting_get_elem(parent, (unsigned)i);
        const char *key = arena_format(arena, "%s%s", prefix, name_within_parent(arena, member, i));
        if (holds_keys(member)) {
            add_members(arena, settings, arena_format(arena, "%s.", key), member);
        } else if (!settings_text(settings, key)) {
            LIST_PUSH(arena, settings->keys, key);
            table_put(arena, &settings->values, key, value_text(arena, member));
        }
    }
}

// The job as this release would write it, or NULL. Without this, an older run would seem to differ from a newer one in
// every key that was added in between.
static const char *with_all_defaults(Arena *arena, const char *path) {
    const Job *job = NULL;
    Error *error = job_read(path, NULL, 0, PURPOSE_TRAIN, &job);
    Text text = {0};
    if (!error) job_write(job, &text);
    if (job) job_free(job);
    error_free(error);
    return text.length ? arena_take_text(arena, &text) : NULL;
}

Error *settings_read(Arena *arena, const char *path, Settings *settings) {
    config_t config;
    config_init(&config);
    const char *filled = with_all_defaults(arena, path);
    Error *error = filled ? syntax_parse_value(arena, arena_format(arena, "{%s}", filled), &config)
                          : syntax_parse_file(arena, path, &config);
    const config_setting_t *root = config_root_setting(&config);
    if (!error) add_members(arena, settings, "", filled ? config_setting_get_elem(root, 0) : root);
    config_destroy(&config);
    return error;
}

const char *settings_text(const Settings *settings, const char *key) { return table_get(&settings->values, key); }

int64_t settings_integer(const Settings *settings, const char *key) {
    const char *text = settings_text(settings, key);
    return text ? strtoll(text, NULL, 10) : 0;
}
