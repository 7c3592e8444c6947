// orchestrator/output/rank_log.h: logs/rank-N.log, flushed line by line. A log that cannot be written stops nothing.
//
// `tutti report` reads some lines back, from old runs too. Their wording may grow at the end, but not change.
#pragma once

#include <stdio.h>

#include "orchestrator/train/trainer.h"

typedef struct RankLog {
    FILE *file;
    int64_t step; // of the last line of progress, with the times until then
    double seconds[ACTIVITY_COUNT];
} RankLog;

// Appends, starting with the rank's host, cores, place and memory, and the step to reach.
void rank_log_open(RankLog *log, const char *folder, const RankFacts *facts);
void rank_log_close(RankLog *log);
void rank_log_line(RankLog *log, const char *format, ...) PRINTF_LIKE(2, 3);
void rank_log_warning(RankLog *log, const char *warning);
// How the time since the last such line was spent. Collective: a rank that computed much longer than the others of its
// stage, for the same work, is named in `straggler`.
void rank_log_progress(RankLog *log, const RankFacts *facts, Group *world, Text *straggler);

typedef enum LogLineKind {
    LOGGED_OTHER,
    LOGGED_LAUNCH,
    LOGGED_PLACE,
    LOGGED_PROGRESS,
    LOGGED_WARNING,
    LOGGED_GOAL,
    LOGGED_RESUME,
    LOGGED_CHECKPOINT,
    LOGGED_STOP
} LogLineKind;

// Only the fields of its kind are set.
typedef struct LogLine {
    LogLineKind kind;
    double time;  // of any line: seconds since 1970, or NaN
    int64_t step; // of a goal, a resume, a checkpoint or a stop
    int ranks;    // of a launch, like the host
    char host[256];
    int replica, stage;                      // of a place
    double seconds[ACTIVITY_COUNT], peak_mb; // of progress
    const char *warning;                     // points into the text
} LogLine;

// What a line that the functions above wrote says. `text` starts with the time, and has no newline.
LogLine rank_log_parse(const char *text);

// The process's largest resident set so far.
double peak_megabytes(void);
