#include "orchestrator/plan/timetable.h"

#include <math.h>

#include "comm/channel.h"

bool schedule_defers(Schedule schedule, int stages) { return schedule == SCHEDULE_ZERO_BUBBLE && stages > 1; }

// Every schedule runs some forward passes ahead, and then alternates. With zero_bubble, stage s also lets its weight
// gradients fall s micro-batches behind, which fills the wait for the last gradients and needs no more frames than the
// first stage has anyway (ZB-H1 in Qi, Wan, Huang and Lin, "Zero Bubble Pipeline Parallelism").
Timetable timetable_make(Arena *arena, Schedule schedule, int stage, int stages, int micro_batches) {
    bool defers = schedule_defers(schedule, stages);
    int ahead = schedule == SCHEDULE_GPIPE ? micro_batches : stages - 1 - stage, behind = defers ? stage : 0;
    if (schedule == SCHEDULE_SEQUENTIAL || stages == 1) ahead = 0;
    Timetable table = {.frames = max_int(min_int(ahead + behind + 1, micro_batches), 1)};
    for (int m = -ahead; m < micro_batches + behind; m++) {
        if (m + ahead < micro_batches) LIST_PUSH(arena, table.turns, (TimetableEntry){PHASE_FORWARD, m + ahead});
        if (m >= 0 && m < micro_batches) LIST_PUSH(arena, table.turns, (TimetableEntry){PHASE_BACKWARD, m});
        if (defers && m >= behind) LIST_PUSH(arena, table.turns, (TimetableEntry){PHASE_WEIGHT_GRADIENTS, m - behind});
    }
    return table;
}

typedef struct Clockwork {
    int stages, micro_batches;
    double *ends; // by stage, phase and micro-batch; infinite until it has run
} Clockwork;

static double *end_of(const Clockwork *clock, int stage, Phase phase, int micro_batch) {
    return &clock->ends[((int64_t)stage * PHASE_COUNT + phase) * clock->micro_batches + micro_batch];
}

static double when_done(const Clockwork *clock, int stage, Phase phase, int micro_batch) {
    return stage < 0 || stage >= clock->stages || micro_batch < 0 ? 0 : *end_of(clock, stage, phase, micro_batch);
}

static double when_ready(const Clockwork *clock, int stage, TimetableEntry turn) {
    double own = turn.phase == PHASE_FORWARD ? 0 : when_done(clock, stage, turn.phase - 1, turn.micro_batch);
    if (turn.phase == PHASE_WEIGHT_GRADIENTS) return own;
    int onward = turn.phase == PHASE_FORWARD ? 1 : -1;
    double arrived = when_done(clock, stage - onward, turn.phase, turn.micro_batch);
    double has_room = when_done(clock, stage + onward, turn.phase, turn.micro_batch - 2 * CHANNEL_DEPTH);
    return fmax(own, fmax(arrived, has_room));
}

Simulation timetable_simulate(Arena *arena, const Timetable *tables, int stages, int micro_batches,
                              double (*seconds)[PHASE_COUNT]) {
    int64_t entries = (int64_t)stages * PHASE_COUNT * micro_batches;
    Clockwork clock = {stages, micro_batches, ARENA_NEW(arena, double, entries)};
    for (int64_t i = 0; i < entries; i++) clock.ends[i] = INFINITY;
    Simulation result = {.completes = true, .turns = ARENA_NEW(arena, Interval *, stages)};
    for (int s = 0; s < stages; s++) result.turns[s] = ARENA_NEW(arena, Interval, tables[s].turns.count);
    int *next = ARENA_NEW(arena, int, stages);
    double busy = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (int s = 0; s < stages; s++) {
            for (; next[s] < tables[s].turns.count; next[s]++, moved = true) {
                TimetableEntry turn = tables[s].turns.items[next[s]];
                double start = fmax(next[s] ? result.turns[s][next[s] - 1].end : 0, when_ready(&clock, s, turn));
                if (isinf(start)) break;
                double end = *end_of(&clock, s, turn.phase, turn.micro_batch) = start + seconds[s][turn.phase];
                result.turns[s][next[s]] = (Interval){start, end};
                result.seconds = fmax(result.seconds, end);
                busy += end - start;
            }
        }
    }
    for (int s = 0; s < stages; s++) result.completes &= next[s] == tables[s].turns.count;
    result.idle_share = result.seconds > 0 ? fmax(1 - busy / (stages * result.seconds), 0) : 0;
    return result;
}
