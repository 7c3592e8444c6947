// comm/adopt.h: makes a group of somebody else's communicator.
#pragma once

#include <mpi.h>

#include "comm/group.h"

// Whether MPI has started and not yet ended.
bool comm_is_running(void);
// MPI_COMM_NULL unless MPI is running.
MPI_Comm communicator_from_fortran(MPI_Fint handle);
// Not collective: whether group_adopt may be given it.
Error *communicator_check(MPI_Comm communicator);
// Collective. The group has a copy, so its messages never meet the owner's.
Group *group_adopt(MPI_Comm communicator);
