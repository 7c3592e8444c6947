// tests/programs/file_faults/injection.h: makes tutti's file calls fail. The linker sends each of them here first.
#pragma once

#include <stdbool.h>

typedef struct Fault {
    int call;   // counted from 1; 0 fails none
    int reason; // an errno
    bool lasts; // every later call fails too, as when a file server is gone
} Fault;

void fault_arm(Fault fault);
// Lets all calls through again. Returns the call that failed first, as "open run/job.cfg", or NULL if none did.
const char *fault_disarm(void);
