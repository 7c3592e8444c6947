// orchestrator/train/trace.h: what one rank did, and when, in memory that is reserved beforehand.
#pragma once

#include "orchestrator/train/trainer.h"
#include "runtime/executor.h"

struct Rank;

// It begins where the one before it in its step ends.
typedef struct Stretch {
    double begin, end; // by clock_seconds
    Activity activity;
    const Kernel *kernel; // NULL outside kernels
    const char *node;
} Stretch;

struct Trace {
    Stretch *stretches;
    int64_t count, capacity; // stretches past the capacity are dropped
    double mark;             // the end of the last one
};

// The time from the mark until `now` went to that activity.
void trace_activity(Trace *trace, Activity activity, double now);
// If the rank is being traced: waits for the launch, to which the time since the mark went.
void trace_launch(struct Rank *rank, const Launch *launch);
