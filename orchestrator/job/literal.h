// orchestrator/job/literal.h: values as text that libconfig reads back exactly.
#pragma once

#include "orchestrator/job/keys.h"

void literal_add_string(Text *text, const char *string);
void literal_add_number(Text *text, double number);
// Adds the field of any key but a group or a list. Paths are taken from `folder`.
void literal_add_value(Text *text, const Key *key, const void *field, const char *folder);
