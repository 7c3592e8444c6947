#include "comm/group.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "comm/mpi_types.h"

Group *group_of(MPI_Comm communicator) {
    Group *group = allocate(1, sizeof *group);
    group->communicator = communicator;
    MPI_Comm_rank(communicator, &group->rank);
    MPI_Comm_size(communicator, &group->size);
    return group;
}

bool comm_was_launched(void) { return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK"); }

int group_rank(const Group *group) { return group->rank; }
int group_size(const Group *group) { return group->size; }

// MPI's own waits spin, and splitting has no form that can be polled, so the ranks first meet in one that yields.
Group *group_split(Group *group, int colour) {
    MPI_Comm part;
    group_barrier(group);
    MPI_Comm_split(group->communicator, colour, group->rank, &part);
    return group_of(part);
}

Group *group_split_by_host(Group *group) {
    MPI_Comm part;
    group_barrier(group);
    MPI_Comm_split_type(group->communicator, MPI_COMM_TYPE_SHARED, group->rank, MPI_INFO_NULL, &part);
    return group_of(part);
}

void group_free(Group *group) {
    if (group) MPI_Comm_free(&group->communicator);
    free(group);
}

static void finish(MPI_Request handle) {
    Request request = request_of(handle);
    request_wait(&request);
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are waited for by polling, which it does not follow
void group_barrier(Group *group) {
    MPI_Request request;
    MPI_Ibarrier(group->communicator, &request);
    finish(request);
}

void group_broadcast(Group *group, int root, void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes && group->size > 1; done += PIECE_BYTES) {
        MPI_Request request;
        MPI_Ibcast((char *)data + done, (int)min64(bytes - done, PIECE_BYTES), MPI_BYTE, root, group->communicator,
                   &request);
        finish(request);
    }
}

static void reduce_words(Group *group, void *words, int64_t bytes, MPI_Op operation) {
    for (int64_t done = 0; done < bytes && group->size > 1; done += PIECE_BYTES) {
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, (char *)words + done, (int)(min64(bytes - done, PIECE_BYTES) / 8), MPI_INT64_T,
                       operation, group->communicator, &request);
        finish(request);
    }
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

void group_merge(Group *group, void *table, int64_t bytes) { reduce_words(group, table, bytes, MPI_BOR); }

int64_t group_sum(Group *group, int64_t value) {
    reduce_words(group, &value, sizeof value, MPI_SUM);
    return value;
}

void group_sum_each(Group *group, int64_t *values, int64_t count) {
    reduce_words(group, values, count * (int64_t)sizeof *values, MPI_SUM);
}

Error *group_agree(Group *group, Error *error) {
    int64_t lowest = error ? group->rank : group->size;
    reduce_words(group, &lowest, sizeof lowest, MPI_MIN);
    if (lowest == group->size) return error;
    int64_t header[2] = {error ? error->status : 0, error ? (int64_t)strlen(error->message) + 1 : 0};
    group_broadcast(group, (int)lowest, header, sizeof header);
    if (!error || lowest != group->rank) {
        error_free(error);
        error = allocate(1, sizeof *error);
        *error = (Error){(Status)header[0], allocate((size_t)header[1], 1)};
    }
    group_broadcast(group, (int)lowest, error->message, header[1]);
    return error;
}
