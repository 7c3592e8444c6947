// orchestrator/report/differences.h: the job keys in which runs differ.
#pragma once

#include "orchestrator/report/history.h"

typedef struct Difference {
    const char *key;
    const char **values; // for each run; "(not set)" where its job lacks the key, "(unknown)" where it has no job
} Difference;

typedef LIST(Difference) Differences;

// Leaves out output.dir, which always differs. A run whose job cannot be read makes no key differ.
Differences runs_differences(Arena *arena, const Runs *runs);
