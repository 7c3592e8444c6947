#include "orchestrator/report/history.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "orchestrator/output/rank_log.h"

enum { LONGEST_LINE = 4096, LONGEST_JOB = 1 << 20, MOST_WARNINGS = 20 };

// NULL unless it is a regular file, since a pipe would block.
static FILE *open_in_run(History *history, const char *name) {
    InputFile file;
    Error *error = input_open(&file, path_join(&history->arena, history->folder, name));
    FILE *stream = error ? NULL : fdopen(file.descriptor, "r");
    error_free(error);
    return stream;
}

// Cuts a long line short. False at the end of the file, or at a last line that is still being written.
static bool read_line(FILE *file, char line[LONGEST_LINE]) {
    int length = 0, c;
    while ((c = getc_unlocked(file)) != EOF && c != '\n')
        if (length < LONGEST_LINE - 1) line[length++] = (char)c;
    line[length] = '\0';
    return c != EOF;
}

static void add_warning(History *history, const char *warning) {
    for (int i = 0; i < history->warnings.count; i++)
        if (!strcmp(history->warnings.items[i], warning)) return;
    if (history->warnings.count < MOST_WARNINGS)
        LIST_PUSH(&history->arena, history->warnings, arena_format(&history->arena, "%s", warning));
}

static bool add_metrics(History *history, const json_t *row) {
    static const char *const keys[METRIC_COUNT] = {"loss", "eval_loss", "eval_accuracy",
                                                   "lr",   "grad_norm", "samples_per_s"};
    static const double LARGEST = 1e100; // keeps the charts' arithmetic finite
    int64_t step = json_integer_value(json_object_get(row, "step"));
    if (step < 1) return false;
    for (Metric metric = 0; metric < METRIC_COUNT; metric++) {
        const json_t *value = json_object_get(row, keys[metric]);
        if (json_is_number(value) && fabs(json_number_value(value)) < LARGEST)
            series_add(&history->series[metric], (StepValue){step, json_number_value(value)});
    }
    double seconds = json_number_value(json_object_get(row, "step_ms")) / 1e3;
    history->seconds += seconds;
    history->samples += seconds * json_number_value(json_object_get(row, "samples_per_s"));
    return true;
}

static Error *read_metrics(History *history) {
    FILE *file = open_in_run(history, "metrics.jsonl");
    if (!file)
        return error_input("%s holds no metrics.jsonl that can be read; give the output.dir of a job that has started",
                           history->folder);
    char line[LONGEST_LINE];
    int64_t damaged = 0, first_damaged = 0;
    for (int64_t number = 1; read_line(file, line); number++) {
        json_t *row = json_loads(line, 0, NULL);
        if (!add_metrics(history, row) && !damaged++) first_damaged = number;
        json_decref(row);
    }
    fclose(file);
    if (damaged)
        add_warning(history, arena_format(&history->arena,
                                          "metrics.jsonl:%" PRId64 ": this line is damaged; lines left out: %" PRId64,
                                          first_damaged, damaged));
    return NULL;
}

static void read_job_text(History *history) {
    FILE *file = open_in_run(history, "job.cfg");
    if (!file) return;
    char *text = arena_allocate(&history->arena, LONGEST_JOB + 1);
    if (fread(text, 1, LONGEST_JOB, file)) history->job = text;
    fclose(file);
}

// A run that was complete and then made longer still has its old summary.
static void read_summary(History *history) {
    FILE *file = open_in_run(history, "summary.json");
    if (!file) return;
    json_t *summary = json_loadf(file, 0, NULL);
    const char *fingerprint = json_string_value(json_object_get(summary, "fingerprint"));
    if (fingerprint && json_integer_value(json_object_get(summary, "steps")) == history->series[METRIC_LOSS].last.step)
        history->fingerprint = arena_format(&history->arena, "%s", fingerprint);
    json_decref(summary);
    fclose(file);
}

// A log has a part for each launch, whose layout may differ from the one before.
typedef struct LogReader {
    RankHistory launch, last_with_progress;
} LogReader;

static void take_line(History *history, LogReader *reader, LogLine line) {
    RankHistory *launch = &reader->launch;
    switch (line.kind) {
    case LOGGED_LAUNCH:
        *launch = (RankHistory){line.ranks, .host = arena_format(&history->arena, "%s", line.host)};
        break;
    case LOGGED_PLACE:
        launch->replica = line.replica;
        launch->stage = line.stage;
        break;
    case LOGGED_PROGRESS:
        for (Activity a = 0; a < ACTIVITY_COUNT; a++) launch->seconds[a] += line.seconds[a];
        launch->peak_mb = line.peak_mb;
        reader->last_with_progress = *launch;
        break;
    case LOGGED_WARNING: add_warning(history, line.warning); break;
    case LOGGED_OTHER: break;
    }
}

static RankHistory read_log(History *history, int rank) {
    FILE *file = open_in_run(history, arena_format(&history->arena, "logs/rank-%d.log", rank));
    LogReader reader = {0};
    char line[LONGEST_LINE], last[LONGEST_LINE] = "";
    while (file && read_line(file, line)) {
        take_line(history, &reader, rank_log_parse(line));
        memcpy(last, line, strlen(line) + 1);
    }
    if (file) fclose(file);
    if (!rank && *last) history->last_words = arena_format(&history->arena, "%s", last);
    return reader.last_with_progress;
}

static void read_logs(History *history) {
    enum { MOST_RANKS = 1 << 16 };
    RankHistory first = read_log(history, 0);
    for (int rank = 0; rank < min_int(first.ranks, MOST_RANKS); rank++)
        LIST_PUSH(&history->arena, history->ranks, rank ? read_log(history, rank) : first);
}

Error *history_read(const char *folder, History **result) {
    History *history = *result = allocate(1, sizeof *history);
    history->folder = folder;
    TRY(read_metrics(history));
    read_job_text(history);
    read_summary(history);
    read_logs(history);
    return NULL;
}

void history_free(History *history) {
    arena_free(&history->arena);
    free(history);
}

double rank_history_seconds(const RankHistory *rank) {
    double seconds = 0;
    for (Activity a = 0; a < ACTIVITY_COUNT; a++) seconds += rank->seconds[a];
    return seconds;
}
