// comm/message.h: bytes from one rank to another, of any length. Messages with one tag arrive in order.
#pragma once

#include "comm/group.h"

// A transfer under way. {0} is one that is done.
typedef struct Request {
    bool active;
    intptr_t handle;
} Request;

Request message_start_send(Group *group, int peer, int tag, const void *data, int64_t bytes);
// The message may be shorter than `bytes`.
Request message_start_receive(Group *group, int peer, int tag, void *data, int64_t bytes);
// MPI moves data only while it is called, so this is also what drives transfers along.
bool request_done(Request *request);
// Spins briefly, then yields: ranks may outnumber cores.
void request_wait(Request *request);

void message_send(Group *group, int peer, int tag, const void *data, int64_t bytes);
void message_receive(Group *group, int peer, int tag, void *data, int64_t bytes);
