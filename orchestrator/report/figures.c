#include "orchestrator/report/figures.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "orchestrator/report/chart.h"
#include "orchestrator/report/html.h"

typedef struct Figures {
    Arena arena;
    Text *html;
    const Runs *runs;
    int64_t last_step;
} Figures;

// What the scale is while the switch stands at "automatic".
typedef enum ScaleRule { LOG_IF_FAR_APART, LINEAR_UNLESS_ASKED, ALWAYS_LINEAR } ScaleRule;

static bool compares(const Figures *figures) { return figures->runs->count > 1; }

static Chart empty_chart(const Figures *figures) {
    if (compares(figures)) return (Chart){.last_step = figures->last_step};
    return (Chart){.last_step = figures->last_step, .best_step = figures->runs->items[0]->best.step, .has_bands = true};
}

static void add_line(Figures *figures, Chart *chart, const History *run, const char *field, const char *name,
                     int style) {
    const Curve *curve = history_curve(run, field);
    if (curve)
        LIST_PUSH(&figures->arena, chart->lines,
                  (ChartLine){&curve->series, name, style, {run->best.step, curve->at_best}});
}

static void add_legend(Text *html, const char *name, int style) {
    text_add(html, "<span class='entry'>");
    chart_draw_key(html, style);
    html_add_text(html, name);
    text_add(html, "</span> ");
}

static void add_figure(Text *html, const Chart *chart, Scale scale, const char *classes, const char *caption) {
    text_add(html, "<figure class='%s'>", classes);
    chart_draw(html, chart, scale);
    text_add(html, "<figcaption>%s</figcaption></figure>", caption);
}

// Both scales are in the page, and the style sheet shows the one that the switch asks for.
static void add_scales(Figures *figures, const Chart *chart, ScaleRule rule) {
    static const double FAR_APART = 50;
    ChartRange range = chart_range(chart);
    if (rule == ALWAYS_LINEAR || range.highest <= 0) {
        add_figure(figures->html, chart, SCALE_LINEAR, "linear log automatic",
                   rule == ALWAYS_LINEAR ? "" : "linear scale, since no value is above 0");
        return;
    }
    bool suits_log = rule == LOG_IF_FAR_APART && range.lowest > 0 && range.highest > FAR_APART * range.lowest;
    const char *caption = "log scale";
    if (range.not_positive)
        caption = arena_format(&figures->arena, "log scale; values of 0 or below, marked under the chart: %" PRId64,
                               range.not_positive);
    add_figure(figures->html, chart, SCALE_LINEAR, suits_log ? "linear" : "linear automatic", "");
    add_figure(figures->html, chart, SCALE_LOG, suits_log ? "log automatic" : "log", caption);
}

static void add_section(Figures *figures, const char *title, const Chart *chart, ScaleRule rule, bool has_legend) {
    if (!chart->lines.count) return;
    text_add(figures->html, "<section><h2>");
    html_add_text(figures->html, title);
    text_add(figures->html, " ");
    if (has_legend)
        for (int i = 0; i < chart->lines.count; i++)
            add_legend(figures->html, chart->lines.items[i].name, chart->lines.items[i].style);
    text_add(figures->html, "</h2>");
    add_scales(figures, chart, rule);
    text_add(figures->html, "</section>\n");
}

enum { TRAINING_STYLE, EVALUATION_STYLE };

static bool is_of_evaluation(const char *field) { return !strncmp(field, "eval_", strlen("eval_")); }

static void add_field(Figures *figures, const char *title, const char *field, ScaleRule rule) {
    Chart chart = empty_chart(figures);
    for (int i = 0; i < figures->runs->count; i++) {
        const History *run = figures->runs->items[i];
        int style = compares(figures) ? i : is_of_evaluation(field) ? EVALUATION_STYLE : TRAINING_STYLE;
        add_line(figures, &chart, run, field, run->folder, style);
    }
    add_section(figures, title, &chart, rule, false);
}

// `field` is "loss" or "loss/NAME".
static void add_loss(Figures *figures, const char *title, const char *field) {
    const char *evaluated = arena_format(&figures->arena, "eval_%s", field);
    if (compares(figures)) {
        add_field(figures, arena_format(&figures->arena, "%s, in training", title), field, LOG_IF_FAR_APART);
        add_field(figures, arena_format(&figures->arena, "%s, in evaluation", title), evaluated, LOG_IF_FAR_APART);
        return;
    }
    Chart chart = empty_chart(figures);
    add_line(figures, &chart, figures->runs->items[0], field, "training", TRAINING_STYLE);
    add_line(figures, &chart, figures->runs->items[0], evaluated, "evaluation", EVALUATION_STYLE);
    add_section(figures, title, &chart, LOG_IF_FAR_APART, true);
}

static void add_terms(Figures *figures) {
    Strings fields = runs_curve_names(&figures->arena, figures->runs, "loss/");
    for (int i = 0; i < fields.count; i++) {
        const char *title = arena_format(&figures->arena, "Loss term %s", fields.items[i] + strlen("loss/"));
        add_loss(figures, title, fields.items[i]);
    }
}

static void add_other_fields(Figures *figures) {
    static const struct {
        const char *field, *title;
        ScaleRule rule;
    } charts[] = {
        {"eval_accuracy", "Evaluation accuracy", ALWAYS_LINEAR},
        {"eval_top5", "Evaluation top-5 accuracy", ALWAYS_LINEAR},
        {"eval_f1", "Evaluation F1", ALWAYS_LINEAR},
        {"eval_auc", "Evaluation AUC", ALWAYS_LINEAR},
        {"eval_mae", "Evaluation MAE", LOG_IF_FAR_APART},
        {"eval_rmse", "Evaluation RMSE", LOG_IF_FAR_APART},
        {"lr", "Learning rate", LINEAR_UNLESS_ASKED},
        {"grad_norm", "Gradient norm", LOG_IF_FAR_APART},
        {"samples_per_s", "Samples per second", LINEAR_UNLESS_ASKED},
    };
    for (int i = 0; i < COUNT_OF(charts); i++) add_field(figures, charts[i].title, charts[i].field, charts[i].rule);
}

static void add_controls(const Figures *figures) {
    text_add(figures->html, "<div class='controls'><div>Scale:"
                            " <label><input type='radio' name='scale' id='automatic' checked>automatic</label>"
                            " <label><input type='radio' name='scale' id='linear'>linear</label>"
                            " <label><input type='radio' name='scale' id='log'>log</label></div><div class='legend'>");
    if (compares(figures))
        for (int i = 0; i < figures->runs->count; i++) add_legend(figures->html, figures->runs->items[i]->folder, i);
    text_add(figures->html, "</div></div>\n");
}

static void add_notes(const Figures *figures) {
    int halvings = 0;
    bool has_best = false;
    for (int i = 0; i < figures->runs->count; i++) {
        const Curve *loss = history_curve(figures->runs->items[i], "loss");
        if (loss && loss->series.halvings > halvings) halvings = loss->series.halvings;
        if (figures->runs->items[i]->best.step) has_best = true;
    }
    text_add(figures->html, "<p class='note'>Steps run from left to right.");
    if (has_best) text_add(figures->html, " A ring marks the evaluation at a run's best step.");
    if (halvings && compares(figures))
        text_add(figures->html, " A line joins means over up to %lld steps.", 1LL << halvings);
    else if (halvings)
        text_add(figures->html, " A line joins means over %lld steps, and its band spans their extremes.",
                 1LL << halvings);
    text_add(figures->html, "</p>\n");
}

void figures_write(Text *html, const Runs *runs) {
    Figures figures = {.html = html, .runs = runs};
    for (int i = 0; i < runs->count; i++)
        if (runs->items[i]->step > figures.last_step) figures.last_step = runs->items[i]->step;
    if (!figures.last_step) return;
    text_add(html, "<div class='figures'>");
    add_controls(&figures);
    text_add(html, "<div class='charts'>\n");
    add_loss(&figures, "Loss", "loss");
    add_terms(&figures);
    add_other_fields(&figures);
    text_add(html, "</div></div>\n");
    add_notes(&figures);
    arena_free(&figures.arena);
}
