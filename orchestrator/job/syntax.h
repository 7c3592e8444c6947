// orchestrator/job/syntax.h: text to libconfig's tree, with guards against what libconfig mishandles.
#pragma once

#include <libconfig.h>

#include "base/arena.h"

// Errors start with "PATH:LINE".
Error *syntax_parse_file(Arena *arena, const char *path, config_t *config);
// Parses one value, which becomes the only member of the root.
Error *syntax_parse_value(Arena *arena, const char *value, config_t *config);
