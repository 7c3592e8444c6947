#include "comm/liveness.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fatal.h"
#include "comm/mpi_types.h"

typedef struct Sign {
    int64_t step;
    bool last;
    char host[64];
} Sign;

// Every wait in comm/ polls this, so there is one for the process.
static struct {
    Group *ring;
    double timeout, polled, heard;
    int64_t step;
    Sign sent, arriving, latest;
    Request sending, receiving;
} watch;

static int neighbour(int offset) { return (watch.ring->rank + watch.ring->size + offset) % watch.ring->size; }
static void listen(void) {
    watch.receiving = message_start_receive(watch.ring, neighbour(-1), 0, &watch.arriving, sizeof(Sign));
}

static void send_sign(void) {
    watch.sent.step = watch.step;
    watch.sending = message_start_send(watch.ring, neighbour(1), 0, &watch.sent, sizeof(Sign));
}

bool liveness_start(Group *world, double timeout_seconds) {
    if (world->size == 1 || group_sum(world, !fatal_handler || watch.ring)) return false;
    watch.ring = group_split(world, 0);
    watch.timeout = timeout_seconds;
    watch.polled = watch.heard = clock_seconds();
    watch.sent = watch.latest = (Sign){0};
    gethostname(watch.sent.host, sizeof watch.sent.host - 1);
    listen();
    send_sign();
    return true;
}

void liveness_at_step(int64_t step) { watch.step = step; }

void liveness_poll(void) {
    if (!watch.ring) return;
    double now = clock_seconds(), absent = now - watch.polled;
    if (absent < (watch.timeout < 16 ? watch.timeout / 16 : 1)) return;
    watch.polled = now;
    if (absent > watch.timeout / 2) watch.heard = now; // the whole job may have been suspended
    while (!watch.latest.last && request_done(&watch.receiving)) {
        watch.latest = watch.arriving;
        watch.heard = now;
        if (!watch.latest.last) listen();
    }
    if (!watch.sent.last && request_done(&watch.sending)) send_sign();
    if (watch.latest.last || now - watch.heard < watch.timeout) return;
    Error *stuck = error_failure("rank %d on %s is stuck: it was last heard of in step %" PRId64
                                 ", %.0f s ago; if it is only slow, "
                                 "raise parallel.timeout; otherwise start again with --resume",
                                 neighbour(-1), watch.latest.host, watch.latest.step, now - watch.heard);
    if (fatal_handler) fatal_handler(stuck->message);
    error_free(stuck);
    watch.heard = now; // a handler that returns has chosen to wait
}

void liveness_stop(void) {
    Group *ring = watch.ring;
    group_barrier(ring);
    int previous = neighbour(-1), next = neighbour(1);
    watch.ring = NULL;
    request_wait(&watch.sending);
    watch.sent.last = true;
    watch.sending = message_start_send(ring, next, 0, &watch.sent, sizeof(Sign));
    request_wait(&watch.receiving);
    while (!watch.arriving.last) message_receive(ring, previous, 0, &watch.arriving, sizeof(Sign));
    request_wait(&watch.sending);
    watch.arriving.last = false;
    group_free(ring);
}
