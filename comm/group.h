// comm/group.h: sets of ranks, and what they do together. MPI moves bytes here; it never adds floats.
// Only the main thread may call anything in comm/.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct Group Group;

// Whether mpirun or srun started this process.
bool comm_was_launched(void);

int group_rank(const Group *group);
int group_size(const Group *group);
// Collective. Ranks of one colour form a group, in their present order.
Group *group_split(Group *group, int colour);
// Collective: the ranks on this host.
Group *group_split_by_host(Group *group);
void group_free(Group *group); // accepts NULL

// The rest are collective too.
void group_barrier(Group *group);
void group_broadcast(Group *group, int root, void *data, int64_t bytes);
// Gives every rank the bitwise OR of all the ranks' tables. Where one rank fills each entry and the others leave it
// zero, that is an exact all-gather of any type. `bytes` is a multiple of 8.
void group_merge(Group *group, void *table, int64_t bytes);
int64_t group_sum(Group *group, int64_t value);
void group_sum_each(Group *group, int64_t *values, int64_t count);
// Gives every rank the error of the lowest rank that has one, and takes over this rank's own.
Error *group_agree(Group *group, Error *error);
