// orchestrator/report/state.h: whether a run is complete, live, stopped or dead, and the time that a live one has left.
#pragma once

#include "orchestrator/report/history.h"

typedef enum StateKind {
    STATE_COMPLETE,
    STATE_RUNNING,
    STATE_SILENT,  // the folder's lock is held, but the log has stood still for too long
    STATE_STOPPED, // on request, with a checkpoint
    STATE_DEAD,    // failed or killed
} StateKind;

typedef struct RunState {
    StateKind kind;
    double seconds_left;   // NaN unless it is running, and its goal and pace are known
    double seconds_silent; // since rank 0 last logged, or NaN
} RunState;

// `now` is in seconds since 1970.
RunState run_state(const History *history, double now);
