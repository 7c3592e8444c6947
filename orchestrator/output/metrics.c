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

// Lines are formatted by hand because a step allocates nothing.
static NumberText number(double value) { return isfinite(value) ? number_text(value) : (NumberText){"null"}; }

static void note_step_time(Metrics *metrics, double milliseconds) {
    if (metrics->seen++ % metrics->spacing) return;
    metrics->step_ms[metrics->kept++] = (float)milliseconds;
    if (metrics->kept < COUNT_OF(metrics->step_ms)) return;
    metrics->kept /= 2;
    metrics->spacing *= 2;
    for (int i = 0; i < metrics->kept; i++) metrics->step_ms[i] = metrics->step_ms[2 * i];
}

static void note_evaluation(Metrics *metrics, int64_t step, double loss) {
    metrics->eval_step = step;
    if (!metrics_is_best(metrics, loss)) return;
    metrics->best_eval_loss = loss;
    metrics->best_step = step;
}

// Returns whether the line is whole, and of a step up to `last_step`.
static bool take_line(Metrics *metrics, const char *line, int64_t last_step) {
    json_t *row = strchr(line, '\n') ? json_loads(line, 0, NULL) : NULL;
    const json_t *time = json_object_get(row, "step_ms"), *eval_loss = json_object_get(row, "eval_loss");
    int64_t step = json_integer_value(json_object_get(row, "step"));
    double loss = json_is_number(eval_loss) ? json_number_value(eval_loss) : NAN;
    bool keeps = row && step <= last_step;
    if (keeps && time) note_step_time(metrics, json_number_value(time));
    if (keeps && eval_loss) note_evaluation(metrics, step, loss);
    if (!keeps && metrics_is_best(metrics, loss)) metrics->best_was_discarded = true;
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

Error *metrics_open(Metrics *metrics, const char *path, int64_t step) {
    *metrics = (Metrics){.path = path, .best_eval_loss = INFINITY, .spacing = 1};
    metrics->descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (metrics->descriptor < 0) return file_write_error(path);
    int64_t kept_bytes = 0;
    TRY(read_kept_lines(metrics, step, &kept_bytes));
    return ftruncate(metrics->descriptor, kept_bytes) ? file_write_error(path) : NULL;
}

void metrics_close(Metrics *metrics) {
    if (metrics->path && metrics->descriptor >= 0) close(metrics->descriptor);
}

Error *metrics_sync(const Metrics *metrics) {
    return fdatasync(metrics->descriptor) ? file_write_error(metrics->path) : NULL;
}

Error *metrics_add_step(Metrics *metrics, const StepReport *report, double seconds) {
    char line[512];
    int length =
        snprintf(line, sizeof line,
                 "{\"step\": %" PRId64 ", \"epoch\": %" PRId64 ", \"loss\": %s, \"lr\": %s, \"grad_norm\": %s, "
                 "\"step_ms\": %.4f, \"samples_per_s\": %.6g}\n",
                 report->step, report->epoch, number(report->loss).chars, number(report->learning_rate).chars,
                 number(report->gradient_norm).chars, 1e3 * seconds, (double)report->samples / fmax(seconds, 1e-9));
    note_step_time(metrics, 1e3 * seconds);
    return descriptor_write(metrics->descriptor, metrics->path, line, length);
}

static void add_scores(Text *text, const Scores *scores) {
    text_add(text, "\"eval_loss\": %s, \"eval_samples\": %" PRId64, number(scores->loss).chars, scores->samples);
    if (scores->has_accuracy) text_add(text, ", \"eval_accuracy\": %s", number(scores->accuracy).chars);
    text_add(text, "}\n");
}

Error *metrics_add_scores(Metrics *metrics, int64_t step, const Scores *scores) {
    Text line = {0};
    note_evaluation(metrics, step, scores->loss);
    text_add(&line, "{\"step\": %" PRId64 ", ", step);
    add_scores(&line, scores);
    Error *error = descriptor_write(metrics->descriptor, metrics->path, line.chars, (int64_t)line.length);
    text_free(&line);
    return error;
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
        json_pack("{s:I, s:i, s:i, s:i, s:i, s:f, s:o, s:s, s:i}", "steps", (json_int_t)facts->step, "ranks",
                  facts->ranks, "replicas", facts->blueprint->layout.replicas, "stages",
                  facts->blueprint->layout.stages, "threads", facts->threads, "step_ms", median_step_ms(metrics),
                  "peak_mb", peaks, "fingerprint", fingerprint->chars, "arithmetic", ARITHMETIC_VERSION);
    char *dump = json_dumps(summary, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    Text text = {0};
    text_add(&text, "%s\n", dump);
    free(dump);
    json_decref(summary);
    return file_write_text(path, &text);
}
