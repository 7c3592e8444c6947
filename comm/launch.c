#include "comm/launch.h"

#include <stdlib.h>

#include "comm/adopt.h"

Group *comm_start(void) {
    if (!comm_was_launched()) { // a lone process needs no daemon, no ssh and no search for networks
        setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
        setenv("OMPI_MCA_pml", "ob1", 0);
        setenv("OMPI_MCA_btl", "self", 0);
        setenv("OMPI_MCA_orte_create_session_dirs", "0", 0); // lone processes would race to make and remove one
    }
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    return group_adopt(MPI_COMM_WORLD);
}

void comm_stop(Group *world) {
    group_free(world);
    MPI_Finalize();
}

void comm_abort(void) {
    if (comm_is_running()) MPI_Abort(MPI_COMM_WORLD, STATUS_FAILURE);
    _Exit(STATUS_FAILURE);
}
