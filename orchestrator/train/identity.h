// orchestrator/train/identity.h: what makes two jobs the same run, as text by key, so that a difference can be named.
#pragma once

#include <jansson.h>

#include "orchestrator/plan/blueprint.h"

typedef struct Identity {
    uint64_t model;    // a hash of the graph and of a sample of each starting weight
    uint64_t data;     // a hash of some of the training samples in files; what a program feeds is free to change
    json_t *constants; // from constants_hash, on rank 0 of a run that trains; otherwise NULL
} Identity;

// It reads samples, so call it before the loaders start.
Error *identity_find(const Blueprint *blueprint, Identity *identity);
// {"fixed": {...}, "constants": {...}, "free": {...}}: a resumed run must keep the first two, and may change the last.
json_t *job_identity(const Blueprint *blueprint, Identity identity);
// The first free key whose change alters the steps that follow, or NULL.
const char *identity_changed_key(const Job *job, const json_t *now, const json_t *then);
// Bad input for the first constant or fixed key that differs. Each free one that does becomes a warning.
Error *identity_compare(const Blueprint *blueprint, const json_t *now, const json_t *then, const char *checkpoint,
                        Warnings *warnings);
