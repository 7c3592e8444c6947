// comm/launch.h: starting and ending MPI, for programs that own their process. The library calls none of it.
#pragma once

#include "comm/group.h"

// This process's rank according to mpirun or srun, or 0 if it is alone. Starts no MPI.
int comm_launched_rank(void);
// Starts MPI and returns all the ranks of the launch.
Group *comm_start(void);
// The same, but a task of srun that cannot reach the other tasks gets an error. `world` stays NULL if MPI was not
// started.
Error *comm_join(Group **world);
void comm_stop(Group *world);
// Ends every rank, with STATUS_FAILURE.
_Noreturn void comm_abort(void);
