// base/patience.h: how to wait in a polling loop when threads may outnumber cores.
#pragma once

#include <sched.h>
#include <stdbool.h>

// Spins for the first few microseconds of a wait, then gives the core away on each call, and says so.
// `polls` starts at 0.
static inline bool wait_a_moment(int *polls) {
    enum { SPINS = 128 };
    if (*polls >= SPINS) {
        sched_yield();
        return true;
    }
    ++*polls;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return false;
}
