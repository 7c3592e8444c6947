#include "orchestrator/output/metrics.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/folder.h"
#include "runtime/kernels/arithmetic.h"

static NumberText number(double value) { return isfinite(value) ? number_text(value) : (NumberText){"null"}; }

static void note_step_time(Metrics *metrics, double milliseconds) {
    if (metrics->seen++ % metrics->spacing) return;
    metrics->step_ms[metrics->kept++] = (float)milliseconds;
    if (metrics->kept < COUNT_OF(metrics->step_ms)) return;
    metrics->kept /= 2;
    metrics->spacing *= 2;
    for (int i = 0; i < metrics->kept; i++) metrics->step_ms[i] = metrics->step_ms[2 * i];
}

static void keep_line(Text *kept, const char *line) {
    kept->length = 0;
    text_add(kept, "%.*s", (int)strcspn(line, "\n"), line);
}

static void note_evaluation(Metrics *metrics, int64_t step, double value, const char *line) {
    metrics->eval_step = step;
    keep_line(&metrics->last_scores, line);
    if (!metrics_is_best(metrics, value)) return;
    metrics->best = value;
    metrics->best_step = step;
    keep_line(&metrics->best_scores, line);
}

// Returns whether the line is whole, and of a step up to `last_step`.
static bool take_line(Metrics *metrics, const char *line, int64_t last_step) {
    json_t *row = strchr(line, '\n') ? json_loads(line, 0, NULL) : NULL;
    const json_t *time = json_object_get(row, "step_ms"), *eval_loss = json_object_get(row, "eval_loss");
    int64_t step = json_integer_value(json_object_get(row, "step"));
    const json_t *chooser = json_object_get(row, metrics->best_field);
    double value = json_is_number(chooser) ? json_number_value(chooser) : NAN;
    bool keeps = row && step <= last_step;
    if (keeps && time) note_step_time(metrics, json_number_value(time));
    if (keeps && eval_loss) note_evaluation(metrics, step, value, line);
    if (!keeps && metrics_is_best(metrics, value)) metrics->best_was_discarded = true;
    json_decref(row);
    return keeps;
}

// Finds where the last line to keep ends. A damaged line before that stays, and costs no other.
static Error *read_kept_lines(Metrics *metrics, int64_t step, int64_t *kept_bytes) {
    FILE *file = fopen(metrics->path, "re");
    if (!file) return file_read_error(metrics->path);
    char *line = NULL;
    size_t capacity = 0;
    int64_t bytes = 0;
    for (;;) {
        ssize_t length = getline(&line, &capacity, file);
        if (length < 0 || ferror(file)) break;
        bytes += length;
        if (take_line(metrics, line, step)) *kept_bytes = bytes;
    }
    Error *error = ferror(file) ? file_read_error(metrics->path) : NULL;
    free(line);
    fclose(file);
    return error;
}

Error *metrics_open(Metrics *metrics, const char *path, const char *best_field, int64_t step) {
    *metrics = (Metrics){.path = path, .best_field = best_field, .best = NAN, .spacing = 1};
    metrics->descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (metrics->descriptor < 0) return file_write_error(path);
    int64_t kept_bytes = 0;
    TRY(read_kept_lines(metrics, step, &kept_bytes));
    return ftruncate(metrics->descriptor, kept_bytes) ? file_write_error(path) : NULL;
}

void metrics_close(Metrics *metrics) {
    if (metrics->path && metrics->descriptor >= 0) close(metrics->descriptor);
    text_free(&metrics->line);
    text_free(&metrics->last_scores);
    text_free(&metrics->best_scores);
}

Error *metrics_sync(const Metrics *metrics) {
    return fdatasync(metrics->descriptor) ? file_write_error(metrics->path) : NULL;
}

// A term's name is the user's own text.
static void add_extra_fields(Text *text, const ExtraFields *extra) {
    for (int i = 0; i < extra->count; i++) {
        json_t *field = json_string(extra->items[i].field);
        char *quoted = json_dumps(field, JSON_ENCODE_ANY);
        text_add(text, ", %s: %s", quoted, number(extra->items[i].value).chars);
        free(quoted);
        json_decref(field);
    }
}

static Error *write_line(const Metrics *metrics) {
    return descriptor_write(metrics->descriptor, metrics->path, metrics->line.chars, (int64_t)metrics->line.length);
}

Error *metrics_add_step(Metrics *metrics, const StepReport *report, double seconds) {
    Text *line = &metrics->line;
    line->length = 0;
    text_add(line, "{\"step\": %" PRId64 ", \"epoch\": %" PRId64 ", \"loss\": %s", report->step, report->epoch,
             number(report->loss).chars);
    add_extra_fields(line, &report->more);
    text_add(line, ", \"lr\": %s, \"grad_norm\": %s, \"step_ms\": %.4f, \"samples_per_s\": %.6g}\n",
             number(report->learning_rate).chars, number(report->gradient_norm).chars, 1e3 * seconds,
             (double)report->samples / fmax(seconds, 1e-9));
    note_step_time(metrics, 1e3 * seconds);
    return write_line(metrics);
}

static void add_scores(Text *text, const Scores *scores) {
    text_add(text, "\"eval_loss\": %s, \"eval_samples\": %" PRId64, number(scores->loss).chars, scores->samples);
    if (scores->has_accuracy) text_add(text, ", \"eval_accuracy\": %s", number(scores->accuracy).chars);
    add_extra_fields(text, &scores->more);
    text_add(text, "}\n");
}

Error *metrics_add_scores(Metrics *metrics, int64_t step, const Scores *scores) {
    metrics->line.length = 0;
    text_add(&metrics->line, "{\"step\": %" PRId64 ", ", step);
    add_scores(&metrics->line, scores);
    note_evaluation(metrics, step, scores_field(scores, metrics->best_field), metrics->line.chars);
    return write_line(metrics);
}

Error *write_scores(const char *path, const Scores *scores) {
    Text text = {0};
    text_add(&text, "{");
    add_scores(&text, scores);
    return file_write_text(path, &text);
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double median_step_ms(Metrics *metrics) {
    float *times = metrics->step_ms;
    qsort(times, (size_t)metrics->kept, sizeof *times, ascending);
    return metrics->kept ? (times[(metrics->kept - 1) / 2] + times[metrics->kept / 2]) / 2.0 : 0;
}

Error *write_summary(const char *path, Metrics *metrics, const RankFacts *facts, const double *peak_mb,
                     const Fingerprint *fingerprint) {
    json_t *peaks = json_array();
    for (int i = 0; i < facts->ranks; i++) json_array_append_new(peaks, json_real(peak_mb[i]));
    json_t *summary =
        json_pack("{s:I, s:i, s:i, s:i, s:i, s:f, s:o, s:s, s:i, s:s, s:i}", "steps", (json_int_t)facts->step, "ranks",
                  facts->ranks, "replicas", facts->blueprint->layout.replicas, "stages",
                  facts->blueprint->layout.stages, "threads", facts->threads, "step_ms", median_step_ms(metrics),
                  "peak_mb", peaks, "fingerprint", fingerprint->chars, "arithmetic", ARITHMETIC_VERSION, "device",
                  facts->device, "shards", facts->blueprint->layout.shards);
    char *dump = json_dumps(summary, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    Text text = {0};
    // The evaluations' lines go in as they are, with all their digits, before the closing brace.
    text_add(&text, "%.*s", (int)(strlen(dump) - strlen("\n}")), dump);
    if (metrics->last_scores.length) text_add(&text, ",\n  \"last\": %s", metrics->last_scores.chars);
    if (metrics->best_scores.length) text_add(&text, ",\n  \"best\": %s", metrics->best_scores.chars);
    text_add(&text, "\n}\n");
    free(dump);
    json_decref(summary);
    return file_write_text(path, &text);
}
