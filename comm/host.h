// comm/host.h: this rank's share of its machine.
#pragma once

#include "comm/group.h"

typedef struct Host {
    char name[256];
    char bound_to[256]; // this rank's hardware threads, as a list
    int ranks;
    int own_turn;   // this rank's place among them
    int cores;      // that the job is allowed on this host
    int used_cores; // that any of its ranks is bound to
    int own_cores;  // that this rank is bound to
    int share;      // of those, once other ranks bound there have had theirs; at least 1
    int64_t memory_bytes;
} Host;

// Collective over the ranks of one host.
Host host_survey(Group *ranks);
// The machine's memory, or the limit of the process's control group where that is lower.
int64_t host_memory_bytes(void);
