#include "orchestrator/report/chart.h"

#include <inttypes.h>
#include <math.h>

#include "orchestrator/report/axis.h"
#include "orchestrator/report/html.h"

enum { WIDTH = 560, HEIGHT = 256, LEFT = 72, RIGHT = 534, TOP = 16, BOTTOM = 226 };
enum { COLOURS = 10, DASHES = 3 }; // the classes c0, c1, ... and d0, d1, ...

typedef struct Canvas {
    Text *svg;
    Axis steps, values;
} Canvas;

static double x_of(const Canvas *canvas, double step) {
    return LEFT + (RIGHT - LEFT) * axis_fraction(&canvas->steps, step);
}

static double y_of(const Canvas *canvas, double value) {
    return BOTTOM - (BOTTOM - TOP) * axis_fraction(&canvas->values, value);
}

static bool can_show(const Canvas *canvas, double value) {
    return canvas->values.is_logarithmic ? value > 0 : !isnan(value);
}

static void widen(ChartRange *range, double value) {
    range->lowest = fmin(range->lowest, value);
    range->highest = fmax(range->highest, value);
    if (value > 0) range->least_positive = fmin(range->least_positive, value);
}

// Spans what is drawn, which includes a thinned series' extremes only if it has a band.
ChartRange chart_range(const Chart *chart) {
    ChartRange range = {INFINITY, -INFINITY, INFINITY};
    for (int i = 0; i < chart->lines.count; i++) {
        const Series *series = chart->lines.items[i].series;
        range.not_positive += series->not_positive;
        for (int point = 0; point < series->count; point++) widen(&range, series->points[point].mean);
        widen(&range, chart->lines.items[i].best.value); // NaN changes nothing
        if (!chart->has_bands) continue;
        widen(&range, series->lowest.value);
        widen(&range, series->highest.value);
        if (series->least_positive > 0) widen(&range, series->least_positive);
    }
    return range;
}

// Long numbers would run into each other.
static void add_step_label(Text *svg, double step, double last_step) {
    if (step > 0 && last_step >= 1e6)
        text_add(svg, "%gM", step / 1e6);
    else if (step > 0 && last_step >= 3e4)
        text_add(svg, "%gk", step / 1e3);
    else
        text_add(svg, "%.0f", step);
}

static void draw_grid(const Canvas *canvas) {
    for (int i = 0; i < canvas->values.tick_count; i++) {
        double value = canvas->values.ticks[i], y = y_of(canvas, value);
        text_add(canvas->svg, "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>",
                 LEFT, y, RIGHT, LEFT - 6, y + 4, value);
    }
    for (int i = 0; i < canvas->steps.tick_count; i++) {
        double step = canvas->steps.ticks[i];
        text_add(canvas->svg, "<text x='%.1f' y='%d' text-anchor='middle'>", x_of(canvas, step), BOTTOM + 23);
        add_step_label(canvas->svg, step, canvas->steps.high);
        text_add(canvas->svg, "</text>");
    }
}

static void draw_best_step(const Canvas *canvas, int64_t step) {
    double x = x_of(canvas, (double)step);
    text_add(canvas->svg, "<path class='best' d='M%.1f %dV%d'/><text x='%.1f' y='%d' text-anchor='middle'>best</text>",
             x, TOP, BOTTOM, x, TOP - 4);
}

static void add_point(const Canvas *canvas, double step, double value) {
    text_add(canvas->svg, "%.1f,%.1f ", x_of(canvas, step), y_of(canvas, value));
}

static void draw_band(const Canvas *canvas, const Series *series) {
    const SeriesPoint *points = series->points;
    text_add(canvas->svg, "<polygon points='");
    for (int i = 0; i < series->count; i++) add_point(canvas, points[i].step, points[i].highest);
    for (int i = series->count - 1; i >= 0; i--) add_point(canvas, points[i].step, points[i].lowest);
    text_add(canvas->svg, "'/>");
}

// "h0" draws a dot, so that a point with no neighbour still shows.
static void draw_means(const Canvas *canvas, const Series *series) {
    bool is_pen_down = false;
    text_add(canvas->svg, "<path class='line' d='");
    for (const SeriesPoint *point = series->points; point < series->points + series->count; point++) {
        bool shows = can_show(canvas, point->mean);
        if (shows && !is_pen_down)
            text_add(canvas->svg, "M%.1f,%.1fh0L", x_of(canvas, point->step), y_of(canvas, point->mean));
        if (shows) add_point(canvas, point->step, point->mean);
        is_pen_down = shows;
    }
    text_add(canvas->svg, "'/>");
}

static void draw_floor_marks(const Canvas *canvas, const Series *series) {
    text_add(canvas->svg, "<path class='floor' d='");
    for (const SeriesPoint *point = series->points; point < series->points + series->count; point++)
        if (point->lowest <= 0) text_add(canvas->svg, "M%.1f %dv6", x_of(canvas, point->step), BOTTOM + 2);
    text_add(canvas->svg, "'/>");
}

static void draw_dots(const Canvas *canvas, const Series *series) {
    for (const SeriesPoint *point = series->points; point < series->points + series->count; point++) {
        if (!can_show(canvas, point->mean)) continue;
        text_add(canvas->svg, "<circle cx='%.1f' cy='%.1f' r='2.5'><title>step %.0f: %.6g</title></circle>",
                 x_of(canvas, point->step), y_of(canvas, point->mean), point->step, point->mean);
    }
}

static void open_group(Text *svg, int style) {
    text_add(svg, "<g class='c%d d%d'>", style % COLOURS, style / COLOURS % DASHES);
}

static void draw_line(const Canvas *canvas, const ChartLine *line, bool has_band) {
    enum { MOST_DOTS = 40 };
    const Series *series = line->series;
    open_group(canvas->svg, line->style);
    html_add_element(canvas->svg, "title", line->name);
    if (has_band && series->halvings) draw_band(canvas, series);
    draw_means(canvas, series);
    if (canvas->values.is_logarithmic && series->not_positive) draw_floor_marks(canvas, series);
    if (series->count <= MOST_DOTS) draw_dots(canvas, series);
    text_add(canvas->svg, "</g>");
}

static void draw_ring(const Canvas *canvas, const ChartLine *line) {
    if (!can_show(canvas, line->best.value)) return;
    open_group(canvas->svg, line->style);
    text_add(canvas->svg, "<circle class='ring' cx='%.1f' cy='%.1f' r='6'><title>",
             x_of(canvas, (double)line->best.step), y_of(canvas, line->best.value));
    html_add_text(canvas->svg, line->name);
    text_add(canvas->svg, ": %.6g at the best step, %" PRId64 "</title></circle></g>", line->best.value,
             line->best.step);
}

void chart_draw(Text *svg, const Chart *chart, Scale scale) {
    ChartRange range = chart_range(chart);
    Canvas canvas = {svg, axis_of_steps(chart->last_step),
                     scale == SCALE_LOG ? axis_logarithmic(range.least_positive, range.highest)
                                        : axis_linear(range.lowest, range.highest)};
    text_add(svg, "<svg viewBox='0 0 %d %d' role='img'>", WIDTH, HEIGHT);
    draw_grid(&canvas);
    if (chart->best_step) draw_best_step(&canvas, chart->best_step);
    for (int i = 0; i < chart->lines.count; i++) draw_line(&canvas, &chart->lines.items[i], chart->has_bands);
    for (int i = 0; i < chart->lines.count; i++) draw_ring(&canvas, &chart->lines.items[i]);
    text_add(svg, "</svg>\n");
}

void chart_draw_key(Text *svg, int style) {
    text_add(svg, "<svg class='key' viewBox='0 0 24 10'>");
    open_group(svg, style);
    text_add(svg, "<path class='line' d='M1 5H23'/></g></svg>");
}
