// orchestrator/job/phases.h: the steps of job_read after parsing, in order.
#pragma once

#include "orchestrator/job/keys.h"
#include "orchestrator/job/origins.h"

// Changes the settings as one "KEY=VALUE" says. An empty VALUE removes the key.
Error *job_override(Job *job, const char *assignment);
// Fills the job's fields from the settings and the defaults, checking each key by itself.
Error *job_fill(Job *job, Purpose purpose);
// Checks keys against each other.
Error *job_check(const Job *job, Purpose purpose);
// The part of job_check that is about data.streams.
Error *job_check_streams(const Job *job, Arena *arena);
// As in "data.streams.x.offset".
const char *stream_key(Arena *arena, const StreamSpec *stream, const char *key);
// As far as batch.micro and batch.lanes are known.
Error *job_check_batch(const Job *job);
