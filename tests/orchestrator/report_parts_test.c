// The report's reader of metrics against Jansson, and its axes on ranges of every size.
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "orchestrator/report/axis.h"
#include "orchestrator/report/metrics_line.h"
#include "tests/support/support.h"

TestSuite(report_parts, .timeout = 60);

// Returns whether the text is sound.
static bool expect_read_as_by_jansson(MetricsLine *line, const char *text) {
    json_t *tree = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL), *value;
    bool is_object = json_is_object(tree);
    if (metrics_line_parse(line, text) != is_object) cr_assert_fail("%s", text);
    if ((size_t)line->fields.count != json_object_size(tree)) cr_assert_fail("%s", text);
    const char *name;
    json_object_foreach(tree, name, value) {
        double read = metrics_line_value(line, name);
        if (json_is_number(value) ? read != json_number_value(value) : !isnan(read))
            cr_assert_fail("%s in %s", name, text);
    }
    json_decref(tree);
    return is_object;
}

Test(report_parts, damaged_lines_are_read_as_jansson_reads_them) {
    enum { TRIES = 30000 };
    static const char sound[] =
        "{\"step\": 120, \"loss/a b\": -0.25e-12, \"eval_auc\": null, \"lr\": 0, \"norm\": 1E+30}";
    static const char alphabet[] = "{}[]\":,. \t\\/+-eEx0019nul"; // with its terminator, which cuts a line short
    MetricsLine line = {0};
    int accepted = 0;
    for (int i = 0; i < TRIES; i++) {
        char text[sizeof sound];
        memcpy(text, sound, sizeof sound);
        for (int edit = 0; edit < i % 4; edit++)
            text[test_below(sizeof sound - 1)] = alphabet[test_below(sizeof alphabet)];
        accepted += expect_read_as_by_jansson(&line, text);
    }
    cr_expect(accepted > TRIES / 4 && accepted < TRIES * 3 / 4, "%d", accepted);
    metrics_line_free(&line);
}

static void expect_fit(Axis axis, double low, double high) {
    static const double ROUNDING = 1e-9;
    double margin = ROUNDING * (axis.high - axis.low);
    bool fits = axis.low <= low + margin && axis.high >= high - margin && axis.tick_count >= 2 && axis.tick_count <= 11;
    if (axis.is_logarithmic && !(axis.low > 0 && axis.low <= low * (1 + ROUNDING))) fits = false;
    for (int i = 0; i < axis.tick_count; i++) {
        double tick = axis.ticks[i];
        double expected = axis.is_logarithmic ? log(tick / axis.low) / log(axis.high / axis.low)
                                              : (tick - axis.low) / (axis.high - axis.low);
        if (!(fabs(axis_fraction(&axis, tick) - expected) < ROUNDING) || (i && tick <= axis.ticks[i - 1])) fits = false;
    }
    if (!fits)
        cr_assert_fail("%.17g to %.17g gives %g to %g, with %d ticks", low, high, axis.low, axis.high, axis.tick_count);
}

Test(report_parts, axes_span_their_values) {
    for (int i = 0; i < 20000; i++) {
        double low = (double)test_size(1000) * pow(10, (double)test_below(60) - 30);
        double ratio = i % 10 ? 1 + pow(10, (double)test_size(4000) / 100 - 4) : 1, high = low * ratio;
        expect_fit(axis_logarithmic(low, high), low, high);
        expect_fit(axis_linear(low, high), low, high);
        expect_fit(axis_linear(-high, -low), -high, -low);
        expect_fit(axis_linear(-low, high), -low, high);
    }
}
