// orchestrator/plan/timetable.h: the order in which each stage runs its programs during one step.
#pragma once

#include "orchestrator/job/job.h"
#include "runtime/program.h"

typedef struct TimetableEntry {
    Phase phase;
    int micro_batch; // among the replica's own, from 0
} TimetableEntry;

// Each phase takes the micro-batches in order, which keeps the order of the gradients' sums.
typedef struct Timetable {
    LIST(TimetableEntry) turns;
    int frames; // the most micro-batches that are under way at once
} Timetable;

// Whether the schedule runs weight gradients as programs of their own.
bool schedule_defers(Schedule schedule, int stages);
Timetable timetable_make(Arena *arena, Schedule schedule, int stage, int stages, int micro_batches);

typedef struct Interval {
    double start, end;
} Interval;

typedef struct Simulation {
    bool completes; // false for a deadlock
    double seconds, idle_share;
    Interval **turns; // by stage, then as in its timetable
} Simulation;

// Plays the stages' tables against each other, with a stage's phase taking seconds[stage][phase]. As in a real run,
// a stage can get only so many messages ahead of its neighbour.
Simulation timetable_simulate(Arena *arena, const Timetable *tables, int stages, int micro_batches,
                              double (*seconds)[PHASE_COUNT]);
