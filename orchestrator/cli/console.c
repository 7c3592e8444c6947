#include "orchestrator/cli/console.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "comm/launch.h"

// A terminal's control sequences.
#define ERASE_LINE "\r\033[K"
#define STOP_WRAPPING "\033[?7l"
#define WRAP_AGAIN "\033[?7h"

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

void print_error(const char *message) { fprintf(stderr, "tutti: error: %s\n", message); }

void outlive_closed_streams(void) {
    signal(SIGPIPE, SIG_IGN);
    // The next file to be opened would get a closed stream's number, and with it all that is printed.
    int placeholder = open("/dev/null", O_RDWR);
    while (placeholder >= 0 && placeholder <= STDERR_FILENO) placeholder = open("/dev/null", O_RDWR);
    if (placeholder >= 0) close(placeholder);
}

Console console_open(int rank) {
    return (Console){.speaks = !rank, .rewrites = !comm_was_launched() && isatty(STDOUT_FILENO)};
}

void console_close(Console *console) {
    if (console->has_open_line) fputs(ERASE_LINE, stdout);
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

void console_begin_progress(Console *console, int64_t step) {
    console->started = console->shown_at = clock_seconds();
    console->first_step = step;
}

void console_progress(Console *console, const tutti_facts *facts) {
    if (!console->speaks) return;
    double now = clock_seconds(), elapsed = now - console->started;
    double pause = console->rewrites ? 0.2 : fmin(fmax(elapsed / 4, 2), 60);
    int64_t done = facts->step - console->first_step;
    console->steps++;
    console->samples += facts->step_samples;
    console->loss += facts->loss;
    if (now - console->shown_at < pause && done > 1 && facts->step < facts->steps) return;
    console_close(console);
    console->has_open_line = console->rewrites && facts->step < facts->steps;
    if (console->has_open_line) fputs(STOP_WRAPPING, stdout); // only the last row of a line can be written over
    printf("step %" PRId64 "/%" PRId64 "  epoch %" PRId64 "  loss %.4g", facts->step, facts->steps, facts->epoch,
           console->loss / (double)console->steps);
    if (console->steps > 1) printf(" (mean of %" PRId64 " steps)", console->steps);
    printf("  lr %.3g  %s samples/s  %s left%s", facts->learning_rate,
           brief_count((double)console->samples / (now - console->shown_at)).chars,
           brief_time(elapsed / (double)done * (double)(facts->steps - facts->step)).chars,
           console->has_open_line ? WRAP_AGAIN : "\n");
    fflush(stdout);
    console->shown_at = now;
    console->steps = console->samples = 0;
    console->loss = 0;
}

void console_scores(Console *console, const tutti_facts *facts) {
    Text line = {0};
    if (facts->eval_step) text_add(&line, " at step %" PRId64, facts->eval_step);
    text_add(&line, "  loss %.6g", facts->eval_loss);
    if (!isnan(facts->eval_accuracy)) text_add(&line, "  accuracy %.2f%%", 100 * facts->eval_accuracy);
    for (int i = 0; i < facts->score_count; i++)
        text_add(&line, "  %s %.4g", facts->scores[i].field + strlen("eval_"), facts->scores[i].value);
    console_say(console, "eval%s  (%" PRId64 " samples)", line.chars, facts->eval_samples);
    text_free(&line);
}
