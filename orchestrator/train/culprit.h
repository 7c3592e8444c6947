// orchestrator/train/culprit.h: watches kernels for the first number that is not finite.
#pragma once

#include "orchestrator/train/rank.h"

typedef struct Culprit {
    int64_t moment; // the runner keeps this up to date; it orders what happens on different ranks
    int64_t found_at;
    const char *node, *kernel; // NULL until one is found
} Culprit;

// An Observer whose context is a Culprit. Minus infinity is let through, since masks are made of it.
void culprit_watch(void *context, const Kernel *kernel, const char *label, void *const *operands);
// Collective: says which node was first on any rank, or is NULL.
Error *culprit_name(const Culprit *culprit, const Rank *rank);
