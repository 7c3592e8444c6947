#include "orchestrator/report/chart.h"

#include <math.h>

#include "base/elementary.h"

enum { WIDTH = 560, HEIGHT = 250, LEFT = 62, RIGHT = 534, TOP = 10, BOTTOM = 224 };

// `low`, `high` and `spacing` are exponents of ten on a logarithmic axis.
typedef struct Axis {
    double low, high, spacing;
    bool logarithmic;
    double from, to; // in the picture
} Axis;

static double place(const Axis *axis, double value) {
    double along = ((axis->logarithmic ? elementary_log10(value) : value) - axis->low) / (axis->high - axis->low);
    return axis->from + along * (axis->to - axis->from);
}

// 1, 2 or 5 times a power of ten, which cuts the range into at most six parts.
static double round_spacing(double range) {
    double power = elementary_power_of_ten(range / 6), needed = range / 6 / power;
    return power * (needed <= 1 ? 1 : needed <= 2 ? 2 : needed <= 5 ? 5 : 10);
}

static Axis value_axis(const Series *series, int count, bool may_be_logarithmic) {
    static const double FAR_APART = 50, NARROWEST = 1e-3, TINY = 1e-100;
    double low = INFINITY, high = -INFINITY;
    for (const Series *s = series; s < series + count; s++) {
        if (!s->count) continue;
        low = fmin(low, s->lowest.value);
        high = fmax(high, s->highest.value);
    }
    if (may_be_logarithmic && low > TINY && high > FAR_APART * low) {
        double first = floor(elementary_log10(low)), last = ceil(elementary_log10(high));
        return (Axis){first, last, fmax(round_spacing(last - first), 1), true, BOTTOM, TOP};
    }
    if (high - low <= NARROWEST * fabs(high) + TINY) { // a flat line is drawn against zero
        low = fmin(low, 0);
        high = high > TINY ? high : low < -TINY ? 0 : 1;
    }
    double spacing = round_spacing(high - low);
    return (Axis){spacing * floor(low / spacing), spacing * ceil(high / spacing), spacing, false, BOTTOM, TOP};
}

static int tick_count(const Axis *axis) { return 1 + (int)((axis->high - axis->low) / axis->spacing + 1e-6); }

static double tick(const Axis *axis, int index) {
    double along = axis->logarithmic ? axis->low + index * axis->spacing
                                     : (round(axis->low / axis->spacing) + index) * axis->spacing;
    return axis->logarithmic ? elementary_power(10, lround(along)) : along;
}

static void draw_grid(Text *svg, const Axis *x, const Axis *y) {
    for (int i = 0; i < tick_count(y); i++) {
        double at = place(y, tick(y, i));
        text_add(svg, "<path class='grid' d='M%d %.1fH%d'/><text x='%d' y='%.1f' text-anchor='end'>%g</text>", LEFT, at,
                 RIGHT, LEFT - 6, at + 4, tick(y, i));
    }
    for (int i = 0; i < tick_count(x); i++)
        text_add(svg, "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>", place(x, tick(x, i)), BOTTOM + 18,
                 tick(x, i));
}

static void add_point(Text *svg, const Axis *x, const Axis *y, double step, double value) {
    text_add(svg, "%.1f,%.1f ", place(x, step), place(y, value));
}

static void draw_series(Text *svg, const Axis *x, const Axis *y, const Series *series, int colour) {
    enum { MOST_DOTS = 40 };
    const SeriesPoint *points = series->points;
    text_add(svg, "<g class='c%d'>", colour);
    if (series->halvings) {
        text_add(svg, "<polygon points='");
        for (int i = 0; i < series->count; i++) add_point(svg, x, y, points[i].step, points[i].highest);
        for (int i = series->count - 1; i >= 0; i--) add_point(svg, x, y, points[i].step, points[i].lowest);
        text_add(svg, "'/>");
    }
    text_add(svg, "<polyline points='");
    for (int i = 0; i < series->count; i++) add_point(svg, x, y, points[i].step, points[i].mean);
    text_add(svg, "'/>");
    for (int i = 0; i < series->count && series->count <= MOST_DOTS; i++)
        text_add(svg, "<circle cx='%.1f' cy='%.1f' r='3'><title>step %.0f: %.6g</title></circle>",
                 place(x, points[i].step), place(y, points[i].mean), points[i].step, points[i].mean);
    text_add(svg, "</g>");
}

void chart_draw(Text *svg, const Series *series, int count, int64_t last_step, bool may_be_logarithmic) {
    Axis x = {0, (double)last_step, fmax(round_spacing((double)last_step), 1), false, LEFT, RIGHT};
    Axis y = value_axis(series, count, may_be_logarithmic);
    text_add(svg, "<svg viewBox='0 0 %d %d' role='img'>", WIDTH, HEIGHT);
    draw_grid(svg, &x, &y);
    for (int i = 0; i < count; i++) draw_series(svg, &x, &y, &series[i], i);
    text_add(svg, "</svg>\n");
}
