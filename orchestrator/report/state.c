#include "orchestrator/report/state.h"

#include <math.h>

#include "orchestrator/output/run_lock.h"

// A live run logs every ten seconds, but only between steps. A step's time includes any evaluation before it.
static double longest_natural_silence(const History *history) {
    static const double GRACE_SECONDS = 120, STEPS = 3;
    return GRACE_SECONDS + STEPS * history->longest_step_seconds;
}

static StateKind state_kind(const History *history, double seconds_silent) {
    if (history->fingerprint) return STATE_COMPLETE;
    if (history->launch.last_kind == LOGGED_STOP) return STATE_STOPPED;
    LockState lock = run_lock_look(history->folder);
    double limit = longest_natural_silence(history);
    if (lock == LOCK_HELD) return seconds_silent > limit ? STATE_SILENT : STATE_RUNNING;
    bool has_last_words = history->launch.last_kind == LOGGED_OTHER; // such as an error's message
    return lock == LOCK_UNKNOWN && !has_last_words && seconds_silent <= limit ? STATE_RUNNING : STATE_DEAD;
}

// Earlier launches may have had other ranks, so their pace counts only until this one has its own.
static double seconds_left(const History *history) {
    Pace pace = history->launch.pace.steps ? history->launch.pace : history->pace;
    int64_t goal = history_goal(history);
    if (!pace.steps || goal < history->step) return NAN;
    return (double)(goal - history->step) * pace.seconds / (double)pace.steps;
}

RunState run_state(const History *history, double now) {
    double seconds_silent = now - history->launch.last_time;
    StateKind kind = state_kind(history, seconds_silent);
    return (RunState){kind, kind == STATE_RUNNING ? seconds_left(history) : NAN, seconds_silent};
}
