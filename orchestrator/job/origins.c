#include "orchestrator/job/origins.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void setting_mark_overridden(config_setting_t *setting) { config_setting_set_hook(setting, setting); }

bool setting_is_overridden(const config_setting_t *setting) {
    while (setting && !config_setting_get_hook(setting)) setting = config_setting_parent(setting);
    return setting;
}

const char *setting_entry_name(const config_setting_t *entry) {
    const char *name = NULL;
    config_setting_lookup_string(entry, "name", &name);
    return name && name[0] ? name : NULL;
}

// Names may hold dots ("input.1"), so the longest one that `*path` starts with wins.
static config_setting_t *child_by_name(const config_setting_t *parent, const char **path) {
    config_setting_t *found = NULL;
    size_t longest = 0;
    for (int i = 0; i < config_setting_length(parent); i++) {
        config_setting_t *child = config_setting_get_elem(parent, (unsigned)i);
        const char *name = config_setting_is_group(parent) ? config_setting_name(child) : setting_entry_name(child);
        size_t length = name ? strlen(name) : 0;
        if (length <= longest || strncmp(*path, name, length) != 0) continue;
        if ((*path)[length] && (*path)[length] != '.') continue;
        found = child;
        longest = length;
    }
    if (found) *path += longest + ((*path)[longest] == '.');
    return found;
}

config_setting_t *setting_entry(const config_setting_t *list, const char **path) {
    config_setting_t *named = child_by_name(list, path);
    if (named || !isdigit((unsigned char)**path)) return named;
    char *end;
    long index = strtol(*path, &end, 10);
    if ((*end && *end != '.') || index >= config_setting_length(list)) return NULL;
    *path = end + (*end == '.');
    return config_setting_get_elem(list, (unsigned)index);
}

// Follows `*key` as far as settings exist, and leaves the rest in it.
static const config_setting_t *nearest_setting(const Job *job, const char **key) {
    const config_setting_t *setting = config_root_setting(&job->origins->config);
    while (**key) {
        const config_setting_t *child =
            config_setting_is_group(setting) ? child_by_name(setting, key) : setting_entry(setting, key);
        if (!child) break;
        setting = child;
    }
    return setting;
}

const config_setting_t *job_setting(const Job *job, const char *key) {
    const config_setting_t *setting = nearest_setting(job, &key);
    return key[0] ? NULL : setting;
}

Error *job_blame(const Job *job, const char *key, Error *error) {
    if (!error || !job->origins) return error_wrap(error, "%s: %s", job->path, key);
    const char *rest = key;
    const config_setting_t *setting = nearest_setting(job, &rest);
    if (setting_is_overridden(setting)) return error_wrap(error, "--set %s", key);
    unsigned line = config_setting_source_line(setting);
    return line ? error_wrap(error, "%s:%u: %s", job->path, line, key) : error_wrap(error, "%s: %s", job->path, key);
}

Error *job_error(const Job *job, const char *key, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Error *error = error_new(STATUS_BAD_INPUT, format, arguments);
    va_end(arguments);
    job_blame(job, key, error);
    return error;
}
