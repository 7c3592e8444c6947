#include "orchestrator/report/history.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "orchestrator/report/metrics_line.h"

enum { LONGEST_LINE = 1 << 16, LONGEST_JOB = 1 << 20, MOST_WARNINGS = 20, MOST_CURVES = 256 };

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
    LIST_PUSH(&history->arena, history->warnings, arena_format(&history->arena, "%s", warning));
}

// Keeps the charts' arithmetic finite. NaN is not drawable either.
static bool is_drawable(double value) { return fabs(value) < 1e100; }

static void add_to_curve(History *history, int64_t step, const MetricsField *field) {
    Curve *curve = table_get_bytes(&history->curves_by_name, field->name, field->name_length);
    if (!curve && history->curves.count == MOST_CURVES) {
        add_warning(history, "metrics.jsonl has too many fields; the later ones are not shown");
        return;
    }
    if (!curve) {
        curve = ARENA_NEW(&history->arena, Curve, 1);
        curve->name = arena_format(&history->arena, "%.*s", (int)field->name_length, field->name);
        curve->at_best = NAN;
        LIST_PUSH(&history->arena, history->curves, curve);
        table_put_bytes(&history->arena, &history->curves_by_name, curve->name, field->name_length, curve);
    }
    series_add(&curve->series, (StepValue){step, field->value});
}

static void note_if_best(History *history, int64_t step, const MetricsLine *line) {
    double value = metrics_line_value(line, history->best_field);
    if (isnan(value)) return;
    bool is_better = field_is_a_score(history->best_field) ? value > history->best.value : value < history->best.value;
    if (history->best.step && !is_better) return;
    history->best = (StepValue){step, value};
    for (int i = 0; i < history->curves.count; i++) {
        Curve *curve = history->curves.items[i];
        double own = metrics_line_value(line, curve->name);
        curve->at_best = is_drawable(own) ? own : NAN;
    }
}

static void note_step_time(History *history, int64_t step, const MetricsLine *line) {
    double seconds = metrics_line_value(line, "step_ms") / 1e3, speed = metrics_line_value(line, "samples_per_s");
    if (!is_drawable(seconds)) return;
    history->pace.steps++;
    history->pace.seconds += seconds;
    history->longest_step_seconds = fmax(history->longest_step_seconds, seconds);
    if (is_drawable(speed)) history->samples += seconds * speed;
    if (step <= history->launch.resumed_after) return;
    history->launch.pace.steps++;
    history->launch.pace.seconds += seconds;
}

static bool add_metrics(History *history, const MetricsLine *line) {
    static const double MOST_STEPS = 0x1p53;
    double number = metrics_line_value(line, "step");
    if (!(number >= 1 && number <= MOST_STEPS) || number != floor(number)) return false;
    int64_t step = (int64_t)number;
    if (step > history->step) history->step = step;
    if (!history->steps_per_epoch && metrics_line_value(line, "epoch") == 2) history->steps_per_epoch = step - 1;
    for (int i = 0; i < line->fields.count; i++)
        if (is_drawable(line->fields.items[i].value)) add_to_curve(history, step, &line->fields.items[i]);
    note_if_best(history, step, line);
    note_step_time(history, step, line);
    return true;
}

static Error *read_metrics(History *history) {
    FILE *file = open_in_run(history, "metrics.jsonl");
    if (!file)
        return error_input("%s holds no metrics.jsonl that can be read; give the output.dir of a job that has started",
                           history->folder);
    char text[LONGEST_LINE];
    MetricsLine line = {0};
    int64_t damaged = 0, first_damaged = 0;
    for (int64_t number = 1; read_line(file, text); number++) {
        bool is_sound = metrics_line_parse(&line, text) && add_metrics(history, &line);
        if (!is_sound && !damaged++) first_damaged = number;
    }
    metrics_line_free(&line);
    fclose(file);
    if (damaged)
        add_warning(history, arena_format(&history->arena,
                                          "metrics.jsonl:%" PRId64 ": this line is damaged; lines left out: %" PRId64,
                                          first_damaged, damaged));
    return NULL;
}

static void read_job(History *history) {
    FILE *file = open_in_run(history, "job.cfg");
    if (!file) return;
    char *text = arena_allocate(&history->arena, LONGEST_JOB + 1);
    if (fread(text, 1, LONGEST_JOB, file)) history->job = text;
    fclose(file);
    Error *error =
        settings_read(&history->arena, path_join(&history->arena, history->folder, "job.cfg"), &history->settings);
    if (error)
        add_warning(history, arena_format(&history->arena, "%.*s", (int)strcspn(error->message, "\n"), error->message));
    error_free(error);
    const char *best_field = settings_text(&history->settings, "train.best");
    if (best_field) history->best_field = best_field;
}

// A run that was complete and then made longer still has its old summary.
static void read_summary(History *history) {
    FILE *file = open_in_run(history, "summary.json");
    if (!file) return;
    json_t *summary = json_loadf(file, 0, NULL);
    const char *fingerprint = json_string_value(json_object_get(summary, "fingerprint"));
    if (fingerprint && json_integer_value(json_object_get(summary, "steps")) == history->step)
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
    case LOGGED_WARNING:
        if (history->warnings.count < MOST_WARNINGS) add_warning(history, line.warning);
        break;
    default: break;
    }
}

static void follow_launch(LastLaunch *launch, const LogLine *line) {
    if (line->kind == LOGGED_LAUNCH) *launch = (LastLaunch){0};
    if (line->kind == LOGGED_GOAL) launch->goal = line->step;
    if (line->kind == LOGGED_RESUME) launch->resumed_after = line->step;
    launch->last_kind = line->kind;
    launch->last_time = line->time;
}

static RankHistory read_log(History *history, int rank) {
    FILE *file = open_in_run(history, arena_format(&history->arena, "logs/rank-%d.log", rank));
    LogReader reader = {0};
    char line[LONGEST_LINE], last[LONGEST_LINE] = "";
    while (file && read_line(file, line)) {
        LogLine parsed = rank_log_parse(line);
        take_line(history, &reader, parsed);
        if (!rank) follow_launch(&history->launch, &parsed);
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
    history->best_field = "eval_loss";
    history->launch.last_time = NAN;
    read_job(history);  // which says what is best
    read_logs(history); // which say where the last launch began
    TRY(read_metrics(history));
    read_summary(history);
    return NULL;
}

void history_free(History *history) {
    arena_free(&history->arena);
    free(history);
}

const Curve *history_curve(const History *history, const char *name) {
    return table_get_bytes(&history->curves_by_name, name, strlen(name));
}

// Old logs do not state the goal.
int64_t history_goal(const History *history) {
    if (history->launch.goal) return history->launch.goal;
    int64_t steps = settings_integer(&history->settings, "train.steps");
    if (steps) return steps;
    int64_t epochs = settings_integer(&history->settings, "train.epochs");
    return __builtin_mul_overflow(epochs, history->steps_per_epoch, &steps) ? 0 : steps;
}

Strings runs_curve_names(Arena *arena, const Runs *runs, const char *prefix) {
    Strings names = {0};
    Table seen = {0};
    for (int run = 0; run < runs->count; run++) {
        for (int i = 0; i < runs->items[run]->curves.count; i++) {
            Curve *curve = runs->items[run]->curves.items[i];
            if (strncmp(curve->name, prefix, strlen(prefix)) != 0 || table_get(&seen, curve->name)) continue;
            table_put(arena, &seen, curve->name, curve);
            LIST_PUSH(arena, names, curve->name);
        }
    }
    return names;
}

double rank_history_seconds(const RankHistory *rank) {
    double seconds = 0;
    for (Activity a = 0; a < ACTIVITY_COUNT; a++) seconds += rank->seconds[a];
    return seconds;
}
