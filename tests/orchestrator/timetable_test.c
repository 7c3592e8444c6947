// Pipeline timetables, as properties over schedules, stages and micro-batches.
#include "orchestrator/plan/timetable.h"

#include <math.h>

#include "comm/channel.h"
#include "tests/support/support.h"

TestSuite(timetable, .timeout = 120);

enum { MOST_STAGES = 64, SCHEDULES = 4 };

typedef struct Pipe {
    Arena arena;
    int stages, micro_batches;
    bool defers;
    Timetable tables[MOST_STAGES];
} Pipe;

static Pipe make_pipe(Schedule schedule, int stages, int micro_batches) {
    Pipe pipe = {.stages = stages, micro_batches, schedule == SCHEDULE_ZERO_BUBBLE && stages > 1};
    for (int s = 0; s < stages; s++) pipe.tables[s] = timetable_make(&pipe.arena, schedule, s, stages, micro_batches);
    return pipe;
}

// What is wrong with one stage's table, or NULL.
static const char *fault_of(const Pipe *pipe, const Timetable *table) {
    int done[PHASE_COUNT] = {0}, most_under_way = 1;
    Phase last = pipe->defers ? PHASE_WEIGHT_GRADIENTS : PHASE_BACKWARD;
    for (int i = 0; i < table->turns.count; i++) {
        TimetableEntry turn = table->turns.items[i];
        if (turn.phase > last) return "a phase that the schedule does not have";
        if (turn.micro_batch != done[turn.phase]++) return "a phase out of order";
        if (turn.phase != PHASE_FORWARD && done[turn.phase] > done[turn.phase - 1]) return "a phase too early";
        most_under_way = max_int(most_under_way, done[PHASE_FORWARD] - done[last]);
    }
    if (done[PHASE_FORWARD] != pipe->micro_batches || done[last] != pipe->micro_batches) return "incomplete";
    return most_under_way == table->frames ? NULL : "another number of frames than it needs";
}

// Plays the tables as counters. A send ends only once its receive is posted, a receiver posts CHANNEL_DEPTH ahead of
// what it has finished, and a sender needs the send of CHANNEL_DEPTH messages ago to have ended.
static bool can_run(const Pipe *pipe, int done[][PHASE_COUNT], int stage, TimetableEntry turn) {
    if (turn.phase == PHASE_WEIGHT_GRADIENTS) return true;
    int onward = turn.phase == PHASE_FORWARD ? 1 : -1, from = stage - onward, to = stage + onward;
    if (from >= 0 && from < pipe->stages && done[from][turn.phase] <= turn.micro_batch) return false;
    return to < 0 || to >= pipe->stages || turn.micro_batch - CHANNEL_DEPTH < done[to][turn.phase] + CHANNEL_DEPTH;
}

static bool runs_to_the_end(const Pipe *pipe) {
    int done[MOST_STAGES][PHASE_COUNT] = {{0}}, next[MOST_STAGES] = {0}, left = 0;
    for (int s = 0; s < pipe->stages; s++) left += pipe->tables[s].turns.count;
    for (int before = -1; left && left != before;) {
        before = left;
        for (int s = 0; s < pipe->stages; s++) {
            const Timetable *table = &pipe->tables[s];
            for (; next[s] < table->turns.count && can_run(pipe, done, s, table->turns.items[next[s]]); left--)
                done[s][table->turns.items[next[s]++].phase]++;
        }
    }
    return !left;
}

// Each phase takes a second; where weight gradients are not deferred, they are part of the backward pass.
static Simulation simulate(Pipe *pipe) {
    double seconds[MOST_STAGES][PHASE_COUNT];
    for (int s = 0; s < pipe->stages; s++)
        for (Phase phase = 0; phase < PHASE_COUNT; phase++)
            seconds[s][phase] = phase == PHASE_BACKWARD && !pipe->defers ? 2 : 1;
    return timetable_simulate(&pipe->arena, pipe->tables, pipe->stages, pipe->micro_batches, seconds);
}

Test(timetable, is_complete_in_order_within_its_frames_and_free_of_deadlock) {
    for (int stages = 1; stages <= MOST_STAGES; stages++) {
        const int counts[] = {0, 1, 2, 5, stages - 1, stages, stages + 1, 2 * stages + 3};
        for (int i = 0; i < SCHEDULES * COUNT_OF(counts); i++) {
            Pipe pipe = make_pipe(i % SCHEDULES, stages, counts[i / SCHEDULES]);
            const char *fault = NULL;
            for (int s = 0; s < stages && !fault; s++) fault = fault_of(&pipe, &pipe.tables[s]);
            if (!fault && !runs_to_the_end(&pipe)) fault = "deadlock";
            if (!fault && !simulate(&pipe).completes) fault = "deadlock in timetable_simulate";
            arena_free(&pipe.arena);
            cr_assert_null(fault, "schedule %d, %d stages, %d micro-batches: %s", i % SCHEDULES, stages,
                           pipe.micro_batches, fault);
        }
    }
}

Test(timetable, both_simulators_notice_a_deadlock) {
    Pipe pipe = make_pipe(SCHEDULE_SEQUENTIAL, 2, 3);
    pipe.tables[1] = timetable_make(&pipe.arena, SCHEDULE_GPIPE, 1, 2, 3);
    cr_expect_not(runs_to_the_end(&pipe));
    cr_expect_not(simulate(&pipe).completes);
    arena_free(&pipe.arena);
}

Test(timetable, idle_shares_and_frames_match_the_closed_forms) {
    static const int sizes[][2] = {{2, 2}, {2, 16}, {3, 7}, {4, 8}, {8, 32}, {64, 64}, {64, 200}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        double s = sizes[i][0], m = sizes[i][1];
        const double idle[] = {[SCHEDULE_1F1B] = (s - 1) / (m + s - 1),
                               [SCHEDULE_GPIPE] = (s - 1) / (m + s - 1),
                               [SCHEDULE_ZERO_BUBBLE] = (s - 1) / (3 * m + s - 1),
                               [SCHEDULE_SEQUENTIAL] = 1 - 1 / s};
        const double frames[] = {
            [SCHEDULE_1F1B] = s, [SCHEDULE_GPIPE] = m, [SCHEDULE_ZERO_BUBBLE] = s, [SCHEDULE_SEQUENTIAL] = 1};
        for (int schedule = 0; schedule < SCHEDULES; schedule++) {
            Pipe pipe = make_pipe(schedule, sizes[i][0], sizes[i][1]);
            double found = simulate(&pipe).idle_share;
            cr_expect(fabs(found - idle[schedule]) < 1e-12, "row %d, schedule %d: %g, not %g", i, schedule, found,
                      idle[schedule]);
            cr_expect_eq(pipe.tables[0].frames, frames[schedule], "row %d, schedule %d", i, schedule);
            arena_free(&pipe.arena);
        }
    }
}
