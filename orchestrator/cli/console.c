#include "orchestrator/cli/console.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

Brief brief_count(double count) {
    static const char *const units[] = {"", "k", "M", "G", "T", "P"};
    Brief brief;
    int unit = 0;
    for (; count >= 999.5 && unit + 1 < COUNT_OF(units); unit++) count /= 1000;
    snprintf(brief.chars, sizeof brief.chars, "%.3g%s", count, units[unit]);
    return brief;
}

Brief brief_time(double seconds) {
    Brief brief;
    if (seconds < 60)
        snprintf(brief.chars, sizeof brief.chars, "%.1f s", seconds);
    else if (seconds < 3600)
        snprintf(brief.chars, sizeof brief.chars, "%.0fm%02.0fs", floor(seconds / 60), floor(fmod(seconds, 60)));
    else
        snprintf(brief.chars, sizeof brief.chars, "%.0fh%02.0fm", floor(seconds / 3600),
                 floor(fmod(seconds, 3600) / 60));
    return brief;
}

void print_error(const Error *error) { fprintf(stderr, "tutti: error: %s\n", error->message); }

Console console_open(const Group *world) {
    return (Console){.speaks = !group_rank(world), .rewrites = !comm_was_launched() && isatty(STDOUT_FILENO)};
}

void console_close(Console *console) {
    if (console->has_open_line) fputs("\r\033[K", stdout);
    console->has_open_line = false;
    fflush(stdout);
}

void console_say(Console *console, const char *format, ...) {
    if (!console->speaks) return;
    console_close(console);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void console_warn(Console *console, const char *warning) {
    console_close(console);
    if (console->speaks) fprintf(stderr, "tutti: warning: %s\n", warning);
}

const char *console_next_warning(Console *console, const Blueprint *blueprint) {
    if (console->warnings_shown == blueprint->warnings.count) return NULL;
    const char *warning = blueprint->warnings.items[console->warnings_shown++];
    console_warn(console, warning);
    return warning;
}

void console_begin_progress(Console *console, int64_t step) {
    console->started = console->shown_at = clock_seconds();
    console->first_step = step;
}

void console_progress(Console *console, const StepReport *report, int64_t steps) {
    if (!console->speaks) return;
    double now = clock_seconds(), elapsed = now - console->started;
    double pause = console->rewrites ? 0.2 : fmin(fmax(elapsed / 4, 2), 60);
    int64_t done = report->step - console->first_step;
    console->steps++;
    console->samples += report->samples;
    console->loss += report->loss;
    if (now - console->shown_at < pause && done > 1 && report->step < steps) return;
    console_close(console);
    console->has_open_line = console->rewrites && report->step < steps;
    printf("step %" PRId64 "/%" PRId64 "  epoch %" PRId64 "  loss %.4g  lr %.3g  %s samples/s  %s left%s", report->step,
           steps, report->epoch, console->loss / (double)console->steps, report->learning_rate,
           brief_count((double)console->samples / (now - console->shown_at)).chars,
           brief_time(elapsed / (double)done * (double)(steps - report->step)).chars,
           console->has_open_line ? "" : "\n");
    fflush(stdout);
    console->shown_at = now;
    console->steps = console->samples = 0;
    console->loss = 0;
}

void console_scores(Console *console, const char *prefix, const Scores *scores) {
    char accuracy[32] = "";
    if (scores->has_accuracy) snprintf(accuracy, sizeof accuracy, "  accuracy %.2f%%", 100 * scores->accuracy);
    console_say(console, "%s  loss %.6g%s  (%" PRId64 " samples)", prefix, scores->loss, accuracy, scores->samples);
}
