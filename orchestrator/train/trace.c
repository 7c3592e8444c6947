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

void trace_kernel(void *rank, const Kernel *kernel, const char *node, void *const *operands) {
    (void)operands;
    Trace *trace = ((Rank *)rank)->trace;
    if (trace) add(trace, (Stretch){trace->mark, clock_seconds(), TIME_COMPUTE, kernel, node});
}
