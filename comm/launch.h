// comm/launch.h: starting and ending MPI, for programs that own their process. The library calls none of it.
#pragma once

#include "comm/group.h"

// Starts MPI and returns all the ranks of the launch.
Group *comm_start(void);
void comm_stop(Group *world);
// Ends every rank, with STATUS_FAILURE.
_Noreturn void comm_abort(void);
