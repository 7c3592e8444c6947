// orchestrator/report/settings.h: a run's job as a flat list of keys, which can be compared with another's.
#pragma once

#include "base/table.h"

// Keys are dotted, as in "optimizer.lr". An entry of a list goes by its name, or failing that by its index.
typedef struct Settings {
    Strings keys;
    Table values; // text, with no quotes round a lone string
} Settings;

// Also reads a job that this release would refuse to run.
Error *settings_read(Arena *arena, const char *path, Settings *settings);
// NULL where the job lacks the key.
const char *settings_text(const Settings *settings, const char *key);
// 0 where the job lacks the key.
int64_t settings_integer(const Settings *settings, const char *key);
