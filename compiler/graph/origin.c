#include "compiler/graph/origin.h"

#include <xxhash.h>

uint64_t origin_part_id(uint64_t whole, uint64_t part) { return XXH3_64bits_withSeed(&part, sizeof part, whole); }

Origin origin_inside(Arena *arena, const Origin *call, const Origin *inner) {
    return (Origin){.name = arena_format(arena, "%s/%s", call->name, inner->name),
                    .site = call->site ? call->site : call->name,
                    .id = origin_part_id(call->id, inner->id),
                    .role = call->role,
                    .phase = call->phase,
                    .priority = inner->priority,
                    .stage = inner->stage >= 0 ? inner->stage : call->stage,
                    .site_stage = call->site_stage >= 0 ? call->site_stage : call->stage};
}
