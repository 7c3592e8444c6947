// orchestrator/output/profile_formats.h: one rank's part of each file of a profile.
#pragma once

#include "orchestrator/output/profile.h"

typedef void ProfileFormat(const Profile *profile, const RankFacts *facts, Text *text);

// Tables of time by operator and by shape, from the first replica of each stage.
ProfileFormat profile_table;
// Events in the JSON trace format that Perfetto reads, with a process for each rank.
ProfileFormat profile_events;

// The kernel's name, or the activity's.
const char *stretch_name(const Stretch *stretch);
// The shapes of the kernel's operands, "[8,4] [4,2] -> [8,2]"; empty outside kernels.
const char *stretch_shapes(Arena *arena, const Stretch *stretch);
