// comm/shared.h: memory that the ranks of one host can all reach.
#pragma once

#include "base/memory.h"
#include "comm/group.h"

// The most ranks, dividing the group, such that each run of that many consecutive ranks can share memory; the same
// answer on all of `world`, of which `group` is one part. Collective over `world`.
// The environment variable TUTTI_SHARING_RANKS sets an upper limit; 1 sends everything as messages.
int count_local_replicas(Group *world, Group *group);

// One zeroed part for each rank of a group.
typedef struct SharedMemory {
    int count;
    Pages *parts;
} SharedMemory;

// Collective, and all ranks get the same outcome. Ranks may ask for different sizes. Close it in either case.
Error *shared_open(SharedMemory *memory, Group *local, int64_t bytes);
void shared_close(SharedMemory *memory);
