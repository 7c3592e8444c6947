// orchestrator/job/origins.h: the settings as the user gave them, kept so that errors can point at them.
#pragma once

#include <libconfig.h>

#include "orchestrator/job/job.h"

typedef struct JobOrigins {
    config_t config; // the file with the overrides applied
} JobOrigins;

// The setting of a dotted key, or NULL where the user gave none.
const config_setting_t *job_setting(const Job *job, const char *key);

// The entry of `list` that the dotted `*path` starts with, by name or index; moves `*path` past it. Or NULL.
config_setting_t *setting_entry(const config_setting_t *list, const char **path);
// NULL for an entry without one.
const char *setting_entry_name(const config_setting_t *entry);
void setting_mark_overridden(config_setting_t *setting);
// Whether it, or something that it lies in, comes from --set.
bool setting_is_overridden(const config_setting_t *setting);
