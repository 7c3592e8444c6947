// comm/liveness.h: finds a rank that has stopped making progress.
//
// Each rank sends the next one a sign of life whenever it polls, which it does between kernels and while it waits. So
// ranks that merely wait for a stuck one stay alive, and exactly one rank sees the silence.
#pragma once

#include "base/patience.h"
#include "comm/group.h"

// Collective. A stuck rank is reported to the fatal handler. Returns false, and watches nothing, for a lone rank, where
// a rank has no handler, or where one watches another group already.
bool liveness_start(Group *world, double timeout_seconds);
// Collective, after a start that returned true.
void liveness_stop(void);
// For the message about this rank, should it get stuck.
void liveness_at_step(int64_t step);
// Cheap, and does nothing unless started.
void liveness_poll(void);

// One turn of a polling loop that waits for another rank.
static inline void wait_alive(int *polls) {
    if (wait_a_moment(polls)) liveness_poll();
}
