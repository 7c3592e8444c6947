// orchestrator/cli/console.h: what rank 0 shows. On a terminal progress is one line that is written over; in a log, and
// under mpirun, whose output only looks like a terminal, it is whole lines that come less and less often.
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "orchestrator/tutti.h"

typedef struct Console {
    bool speaks, rewrites, has_open_line;
    double started, shown_at;
    int64_t first_step, steps, samples; // the last two, and the loss, since progress was last shown
    double loss;
} Console;

Console console_open(int rank);
void console_say(Console *console, const char *format, ...) PRINTF_LIKE(2, 3);
void console_warn(Console *console, const char *warning);
void console_begin_progress(Console *console, int64_t step);
void console_progress(Console *console, const tutti_facts *facts);
void console_scores(Console *console, const tutti_facts *facts);
void console_close(Console *console);

void print_error(const char *message);
// From here on, what is printed to a closed stdout or stderr, as after `| head`, is dropped and the work goes on.
void outlive_closed_streams(void);

// For people: "1.5M", "12.3 s", "2h05m".
typedef struct Brief {
    char chars[24];
} Brief;
Brief brief_count(double count);
Brief brief_time(double seconds);
