// bench/timing.h: what the kernel benchmarks share.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/error.h"

static inline void check(Error *error) {
    if (!error) return;
    fprintf(stderr, "error: %s\n", error->message);
    exit(STATUS_FAILURE);
}

// Unlike the wall clock, this leaves out the time that other programs take.
static inline double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
