// orchestrator/job/values.h: one setting to one field, by the type of its key.
#pragma once

#include <libconfig.h>

#include "orchestrator/job/keys.h"

// Checks the setting of any key but a group or a list, and stores it in `field`. Errors do not name the key.
Error *value_read(Job *job, const Key *key, const config_setting_t *setting, void *field);
void value_set_default(const Key *key, void *field);
bool value_is_default(const Key *key, const void *field);
// Says that the setting is not `wanted`, and quotes it.
Error *value_mismatch(const config_setting_t *setting, const char *wanted);
// The path of a KEY_PATH or KEY_FILES, taken from `folder`.
const char *value_path_from(Arena *arena, const Key *key, const char *folder, const char *path);
