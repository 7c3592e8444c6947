// orchestrator/train/nan_search.h: finds the node that first gave NaN or infinity, by looking at every kernel's
// outputs.
#pragma once

#include "orchestrator/train/share.h"
#include "runtime/executor.h"

// Starts with its rank alone.
typedef struct NanSearch {
    Rank *rank;
    const char *node, *kernel; // NULL until one is found
    int64_t moment;            // orders the finds of different ranks as one rank would have made them
} NanSearch;

// Waits for the launch. Minus infinity is let through, since masks are made of it.
void nan_search_check(NanSearch *search, const Turn *turn, const Launch *launch);
// Collective: the error that tells the user of the first find on any rank.
Error *nan_search_report(const NanSearch *search, const StepReport *report);
