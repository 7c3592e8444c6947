#include "orchestrator/cli/report_words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "orchestrator/cli/console.h"
#include "orchestrator/report/state.h"

static void add_line(History *history, Digest *digest, const char *label, const char *format, ...) PRINTF_LIKE(4, 5);
static void add_line(History *history, Digest *digest, const char *label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    LIST_PUSH(&history->arena, *digest, (DigestLine){label, arena_format_list(&history->arena, format, arguments)});
    va_end(arguments);
}

static bool has_patience(const History *history) { return settings_integer(&history->settings, "train.patience") > 0; }

static bool ended_early(const History *history) {
    return has_patience(history) && history->step < history_goal(history);
}

static const char *state_words(History *history, RunState state) {
    switch (state.kind) {
    case STATE_COMPLETE: return ended_early(history) ? "complete, early" : "complete";
    case STATE_STOPPED: return "stopped on request";
    case STATE_DEAD: return "failed or killed";
    case STATE_SILENT:
        return arena_format(&history->arena, "locked, but silent for %s", brief_time(state.seconds_silent).chars);
    case STATE_RUNNING: break;
    }
    if (isnan(state.seconds_left)) return "running";
    return arena_format(&history->arena, "running, %s %s left", has_patience(history) ? "up to" : "about",
                        brief_time(state.seconds_left).chars);
}

// "40 of 300", or just "300".
static const char *step_words(History *history) {
    int64_t goal = history_goal(history);
    if (goal <= history->step) return arena_format(&history->arena, "%" PRId64, history->step);
    return arena_format(&history->arena, "%" PRId64 " of %" PRId64, history->step, goal);
}

static const char *best_step_words(History *history) {
    return arena_format(&history->arena, "%" PRId64 ", by %s", history->best.step, history->best_field);
}

static void describe_state(History *history, Digest *digest, double now) {
    RunState state = run_state(history, now);
    if (state.kind == STATE_COMPLETE) {
        add_line(history, digest, "State", "complete at step %s, fingerprint %s%s", step_words(history),
                 history->fingerprint, ended_early(history) ? "; train.patience ended it" : "");
        return;
    }
    add_line(history, digest, "State", "unfinished, after step %s; %s", step_words(history),
             state_words(history, state));
    if (history->last_words) add_line(history, digest, "Last logged", "%s", history->last_words);
}

static const char *value_words(Arena *arena, const char *field, double value) {
    if (isnan(value)) return "-";
    bool is_percentage = !strcmp(field, "eval_accuracy") || !strcmp(field, "eval_top5");
    return is_percentage ? arena_format(arena, "%.2f%%", 100 * value) : arena_format(arena, "%.5g", value);
}

static void describe_evaluation(History *history, Digest *digest, const char *label, const char *field) {
    const Curve *curve = history_curve(history, field);
    if (!curve) return;
    StepValue last = curve->series.last, best = field_is_a_score(field) ? curve->series.highest : curve->series.lowest;
    add_line(history, digest, label, "%s at step %" PRId64 "; best %s at step %" PRId64,
             value_words(&history->arena, field, last.value), last.step,
             value_words(&history->arena, field, best.value), best.step);
}

static void describe_term(History *history, Digest *digest, const char *field) {
    const Series *trained = &history_curve(history, field)->series;
    const Curve *evaluated = history_curve(history, arena_format(&history->arena, "eval_%s", field));
    const char *evaluation =
        evaluated ? arena_format(&history->arena, "; %.5g in the last evaluation", evaluated->series.last.value) : "";
    add_line(history, digest, "Loss term", "%s: %.5g, from %.5g%s", field + strlen("loss/"), trained->last.value,
             trained->first.value, evaluation);
}

static void describe_learning(History *history, Digest *digest) {
    static const struct {
        const char *label, *field;
    } evaluations[] = {
        {"Eval loss", "eval_loss"}, {"Accuracy", "eval_accuracy"}, {"Top-5", "eval_top5"}, {"F1", "eval_f1"},
        {"AUC", "eval_auc"},        {"MAE", "eval_mae"},           {"RMSE", "eval_rmse"},
    };
    const Curve *loss = history_curve(history, "loss");
    if (loss) add_line(history, digest, "Loss", "%.5g, from %.5g", loss->series.last.value, loss->series.first.value);
    Strings terms = runs_curve_names(&history->arena, &(Runs){&history, 1}, "loss/");
    for (int i = 0; i < terms.count; i++) describe_term(history, digest, terms.items[i]);
    for (int i = 0; i < COUNT_OF(evaluations); i++)
        describe_evaluation(history, digest, evaluations[i].label, evaluations[i].field);
    if (history->best.step) add_line(history, digest, "Best step", "%s", best_step_words(history));
}

static void describe_speed(History *history, Digest *digest) {
    if (history->pace.seconds > 0)
        add_line(history, digest, "Speed", "%s samples/s over %s",
                 brief_count(history->samples / history->pace.seconds).chars, brief_time(history->pace.seconds).chars);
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

Digest digest_of_run(History *history, double now) {
    Digest digest = {0};
    describe_state(history, &digest, now);
    describe_learning(history, &digest);
    describe_speed(history, &digest);
    for (int i = 0; i < history->warnings.count; i++)
        add_line(history, &digest, "Warning", "%s", history->warnings.items[i]);
    return digest;
}

static const char *last_value_words(Arena *arena, const History *history, const char *field) {
    const Curve *curve = history_curve(history, field);
    return value_words(arena, field, curve ? curve->series.last.value : NAN);
}

static void add_row(Arena *arena, Rows *rows, const char *const *cells, int count) {
    Strings row = {0};
    for (int i = 0; i < count; i++) LIST_PUSH(arena, row, cells[i]);
    LIST_PUSH(arena, *rows, row);
}

static const char *speed_words(Arena *arena, const History *history) {
    if (history->pace.seconds <= 0) return "-";
    return arena_format(arena, "%s", brief_count(history->samples / history->pace.seconds).chars);
}

static Rows progress_rows(Arena *arena, const Runs *runs, double now) {
    static const char *const headings[] = {"Run", "State", "Step", "Last loss", "Last eval_loss", "Samples/s"};
    Rows rows = {0};
    add_row(arena, &rows, headings, COUNT_OF(headings));
    for (int run = 0; run < runs->count; run++) {
        History *history = runs->items[run];
        const char *cells[] = {history->folder,
                               state_words(history, run_state(history, now)),
                               step_words(history),
                               last_value_words(arena, history, "loss"),
                               last_value_words(arena, history, "eval_loss"),
                               speed_words(arena, history)};
        add_row(arena, &rows, cells, COUNT_OF(cells));
    }
    return rows;
}

static void add_best_column(Arena *arena, Rows *rows, const Runs *runs, const char *field) {
    LIST_PUSH(arena, rows->items[0], field);
    for (int run = 0; run < runs->count; run++) {
        const Curve *curve = history_curve(runs->items[run], field);
        LIST_PUSH(arena, rows->items[run + 1], value_words(arena, field, curve ? curve->at_best : NAN));
    }
}

static Rows best_rows(Arena *arena, const Runs *runs) {
    static const char *const headings[] = {"Run", "Best step"};
    Rows rows = {0};
    Strings fields = runs_curve_names(arena, runs, "eval_");
    if (!fields.count) return rows;
    add_row(arena, &rows, headings, COUNT_OF(headings));
    for (int run = 0; run < runs->count; run++) {
        History *history = runs->items[run];
        const char *cells[] = {history->folder, history->best.step ? best_step_words(history) : "-"};
        add_row(arena, &rows, cells, COUNT_OF(cells));
    }
    for (int i = 0; i < fields.count; i++)
        if (strcmp(fields.items[i], "eval_samples") != 0) add_best_column(arena, &rows, runs, fields.items[i]);
    return rows;
}

Comparison comparison_of_runs(Arena *arena, const Runs *runs, double now) {
    Comparison comparison = {progress_rows(arena, runs, now), best_rows(arena, runs), runs_differences(arena, runs)};
    for (int run = 0; run < runs->count; run++) {
        const History *history = runs->items[run];
        if (!history->settings.keys.count)
            LIST_PUSH(
                arena, comparison.warnings,
                (DigestLine){history->folder, "its job.cfg is absent or unreadable, so its keys are not compared"});
        for (int i = 0; i < history->warnings.count; i++)
            LIST_PUSH(arena, comparison.warnings, (DigestLine){history->folder, history->warnings.items[i]});
    }
    return comparison;
}
