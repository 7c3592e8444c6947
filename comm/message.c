#include "comm/message.h"

#include <string.h>

#include "comm/liveness.h"
#include "comm/mpi_types.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(intptr_t), "a Request holds an MPI_Request");

Request request_of(MPI_Request handle) {
    Request request = {true};
    memcpy(&request.handle, &handle, sizeof(MPI_Request));
    return request;
}

// One element that spans all the bytes: whole pieces, then the rest.
static MPI_Datatype long_type(int64_t bytes) {
    MPI_Datatype piece, whole;
    MPI_Type_contiguous(PIECE_BYTES, MPI_BYTE, &piece);
    MPI_Type_create_struct(2, (int[]){(int)(bytes / PIECE_BYTES), (int)(bytes % PIECE_BYTES)},
                           (MPI_Aint[]){0, bytes / PIECE_BYTES * PIECE_BYTES}, (MPI_Datatype[]){piece, MPI_BYTE},
                           &whole);
    MPI_Type_commit(&whole);
    MPI_Type_free(&piece);
    return whole;
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are waited for by polling, which it does not follow
static Request start(Group *group, int peer, int tag, void *data, int64_t bytes, bool sends) {
    bool is_long = bytes > PIECE_BYTES;
    MPI_Datatype type = is_long ? long_type(bytes) : MPI_BYTE;
    MPI_Request handle;
    if (sends)
        MPI_Isend(data, is_long ? 1 : (int)bytes, type, peer, tag, group->communicator, &handle);
    else
        MPI_Irecv(data, is_long ? 1 : (int)bytes, type, peer, tag, group->communicator, &handle);
    if (is_long) MPI_Type_free(&type); // MPI keeps it until the transfer ends
    return request_of(handle);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

Request message_start_send(Group *group, int peer, int tag, const void *data, int64_t bytes) {
    return start(group, peer, tag, (void *)data, bytes, true);
}

Request message_start_receive(Group *group, int peer, int tag, void *data, int64_t bytes) {
    return start(group, peer, tag, data, bytes, false);
}

bool request_done(Request *request) {
    if (!request->active) return true;
    MPI_Request handle;
    int done;
    memcpy(&handle, &request->handle, sizeof(MPI_Request));
    MPI_Test(&handle, &done, MPI_STATUS_IGNORE);
    request->active = !done;
    return done;
}

void request_wait(Request *request) {
    for (int polls = 0; !request_done(request);) wait_alive(&polls);
}

void message_send(Group *group, int peer, int tag, const void *data, int64_t bytes) {
    Request request = message_start_send(group, peer, tag, data, bytes);
    request_wait(&request);
}

void message_receive(Group *group, int peer, int tag, void *data, int64_t bytes) {
    Request request = message_start_receive(group, peer, tag, data, bytes);
    request_wait(&request);
}
