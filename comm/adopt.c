#include "comm/adopt.h"

#include "comm/mpi_types.h"

bool comm_is_running(void) {
    int started, ended;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

MPI_Comm communicator_from_fortran(MPI_Fint handle) { return comm_is_running() ? MPI_Comm_f2c(handle) : MPI_COMM_NULL; }

Error *communicator_check(MPI_Comm communicator) {
    if (!comm_is_running())
        return error_input("MPI is not running; use tutti between MPI_Init_thread and MPI_Finalize");
    if (!communicator || communicator == MPI_COMM_NULL)
        return error_input("the communicator is MPI_COMM_NULL; only its members may open a run");
    int joins_two_groups;
    MPI_Comm_test_inter(communicator, &joins_two_groups);
    return joins_two_groups ? error_input("the communicator is an inter-communicator; merge it first") : NULL;
}

Group *group_adopt(MPI_Comm communicator) {
    MPI_Comm copy;
    MPI_Comm_dup(communicator, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL); // a rank that lost a message could only hang the others
    return group_of(copy);
}
