#include "orchestrator/train/trace.h"

#include "orchestrator/train/rank.h"

static void add(Trace *trace, Stretch stretch) {
    if (trace->count < trace->capacity) trace->stretches[trace->count++] = stretch;
    trace->mark = stretch.end;
}

void trace_activity(Trace *trace, Activity activity, double now) {
    static const double SHORTEST_SECONDS = 1e-6; // anything shorter counts toward what follows it
    if (now - trace->mark >= SHORTEST_SECONDS) add(trace, (Stretch){trace->mark, now, activity});
}

void trace_launch(Rank *rank, const Launch *launch) {
    Trace *trace = rank->trace;
    if (!trace || !launch_wait(rank->device, launch)) return;
    add(trace, (Stretch){.begin = trace->mark,
                         .end = clock_seconds(),
                         .activity = TIME_COMPUTE,
                         .kernel = launch->kernel,
                         .node = launch->label});
}
