// orchestrator/job/phases.h: the steps of job_read after parsing, in order, and what they share with job_write.
#pragma once

#include "orchestrator/job/keys.h"
#include "orchestrator/job/origins.h"

// Changes the settings as one "KEY=VALUE" says. An empty VALUE removes the key.
Error *job_override(Job *job, const char *assignment);
// Fills the job's fields from the settings and the defaults, checking each key by itself.
Error *job_fill(Job *job, Purpose purpose);
// Checks keys against each other.
Error *job_check(const Job *job, Purpose purpose);
// As far as batch.micro and batch.lanes are known.
Error *job_check_batch(const Job *job);

// Checks the setting of any key but a group or a list, and stores it in `field`. Errors do not name the key.
Error *value_read(Job *job, const Key *key, const config_setting_t *setting, void *field);
void value_set_default(const Key *key, void *field);
bool value_is_default(const Key *key, const void *field);
// Says that the setting is not `wanted`, and quotes it.
Error *value_mismatch(const config_setting_t *setting, const char *wanted);
// The path of a KEY_PATH or KEY_FILES, taken from `folder`.
const char *value_path_from(Arena *arena, const Key *key, const char *folder, const char *path);

// As libconfig reads them back, exactly.
void literal_add_string(Text *text, const char *string);
void literal_add_number(Text *text, double number);
// Adds the field of any key but a group or a list. Paths are taken from `folder`.
void literal_add_value(Text *text, const Key *key, const void *field, const char *folder);
