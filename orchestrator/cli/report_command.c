// `tutti report`: sums a run folder up, in a page and in a few lines.
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/report/page.h"

static void add_line(History *history, Digest *digest, const char *label, const char *format, ...) PRINTF_LIKE(4, 5);
static void add_line(History *history, Digest *digest, const char *label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    LIST_PUSH(&history->arena, *digest, (DigestLine){label, arena_format_list(&history->arena, format, arguments)});
    va_end(arguments);
}

static void describe_state(History *history, Digest *digest) {
    int64_t step = history->series[METRIC_LOSS].last.step;
    if (history->fingerprint) {
        add_line(history, digest, "State", "complete at step %" PRId64 ", fingerprint %s", step, history->fingerprint);
        return;
    }
    add_line(history, digest, "State", "unfinished, after step %" PRId64, step);
    if (history->last_words) add_line(history, digest, "Last logged", "%s", history->last_words);
}

static void describe_learning(History *history, Digest *digest) {
    const Series *loss = &history->series[METRIC_LOSS], *evaluated = &history->series[METRIC_EVAL_LOSS];
    const Series *accuracy = &history->series[METRIC_ACCURACY];
    if (loss->count) add_line(history, digest, "Loss", "%.5g, from %.5g", loss->last.value, loss->first.value);
    if (evaluated->count)
        add_line(history, digest, "Eval loss", "%.5g at step %" PRId64 "; best %.5g at step %" PRId64,
                 evaluated->last.value, evaluated->last.step, evaluated->lowest.value, evaluated->lowest.step);
    if (accuracy->count)
        add_line(history, digest, "Accuracy", "%.2f%% at step %" PRId64 "; best %.2f%% at step %" PRId64,
                 100 * accuracy->last.value, accuracy->last.step, 100 * accuracy->highest.value,
                 accuracy->highest.step);
}

static void describe_speed(History *history, Digest *digest) {
    if (history->seconds > 0)
        add_line(history, digest, "Speed", "%s samples/s over %s",
                 brief_count(history->samples / history->seconds).chars, brief_time(history->seconds).chars);
    RankHistory all = {0};
    for (int i = 0; i < history->ranks.count; i++)
        for (Activity a = 0; a < ACTIVITY_COUNT; a++) all.seconds[a] += history->ranks.items[i].seconds[a];
    if (!(rank_history_seconds(&all) > 0)) return;
    Text split = {0};
    for (Activity a = 0; a < ACTIVITY_COUNT; a++)
        text_add(&split, "%s %.0f%%, ", activity_names[a], 100 * all.seconds[a] / rank_history_seconds(&all));
    add_line(history, digest, "Time", "%son %d rank%s", split.chars, history->ranks.count,
             history->ranks.count == 1 ? "" : "s");
    text_free(&split);
}

static Error *report(History *history) {
    Digest digest = {0};
    describe_state(history, &digest);
    describe_learning(history, &digest);
    describe_speed(history, &digest);
    for (int i = 0; i < history->warnings.count; i++)
        add_line(history, &digest, "Warning", "%s", history->warnings.items[i]);
    for (int i = 0; i < digest.count; i++) printf("%-12s %s\n", digest.items[i].label, digest.items[i].text);

    const char *path = path_join(&history->arena, history->folder, "report.html");
    Text html = {0};
    page_write(history, &digest, &html);
    TRY(file_write_text(path, &html));
    printf("%-12s %s\n", "Report", path);
    return NULL;
}

Error *report_command(const Arguments *arguments) {
    History *history = NULL;
    Error *error = history_read(arguments->subject, &history);
    if (!error) error = report(history);
    history_free(history);
    return error;
}
