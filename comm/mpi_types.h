// comm/mpi_types.h: what the files that call MPI share.
#pragma once

#include <mpi.h>

#include "comm/message.h"

struct Group {
    MPI_Comm communicator;
    int rank, size;
};

// MPI counts in int, so anything longer goes in pieces of this size.
enum { PIECE_BYTES = 1 << 30 };

// Takes over the communicator.
Group *group_of(MPI_Comm communicator);
Request request_of(MPI_Request handle);
