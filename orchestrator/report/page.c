#include "orchestrator/report/page.h"

#include <string.h>

#include "orchestrator/report/chart.h"

const char *const activity_names[ACTIVITY_COUNT] = {"compute", "communication", "data", "idle"};

static const char STYLE[] =
    ":root { color-scheme: light dark }\n"
    "body { font: 15px/1.5 system-ui, sans-serif; max-width: 1160px; margin: 2em auto; padding: 0 1em }\n"
    "h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.05em; margin: 1.2em 0 .3em }\n"
    "h2 span { font-weight: normal; margin-left: 1em } h2 span::before { content: '\\25A0  ' }\n"
    "th, td { text-align: left; vertical-align: top; padding: .1em 1.2em .1em 0 } th { white-space: nowrap }\n"
    "pre { background: #8881; padding: 1em; overflow: auto } .note { opacity: .7 }\n"
    ".charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 0 2em }\n"
    ".c0 { color: #2f7ed8 } .c1 { color: #e0762a } .c2 { color: #2a9d6f } .c3 { color: #858b94 }\n"
    "text { font-size: 12px; fill: currentColor; opacity: .7 } .grid { stroke: #8884 } circle { fill: currentColor }\n"
    "polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }\n"
    "polygon { fill: currentColor; stroke: currentColor; opacity: .22 }\n"
    ".ranks { width: 100%; white-space: nowrap } .ranks td:last-child { width: 60%; padding-right: 0 }\n"
    ".bar { display: flex } .bar div { background: currentColor; overflow: hidden; text-align: center }\n"
    ".bar b { color: white; font-weight: normal }\n";

// Everything that comes from the run's files passes through here.
static void add_element(Text *html, const char *tag, const char *text) {
    text_add(html, "<%s>", tag);
    while (*text) {
        int plain = (int)strcspn(text, "&<>\"'");
        text_add(html, "%.*s", plain, text);
        text += plain;
        if (*text) text_add(html, "&#%d;", *text++);
    }
    text_add(html, "</%s>", tag);
}

static void add_digest(Text *html, const Digest *digest) {
    text_add(html, "<table>\n");
    for (int i = 0; i < digest->count; i++) {
        text_add(html, "<tr>");
        add_element(html, "th", digest->items[i].label);
        add_element(html, "td", digest->items[i].text);
        text_add(html, "</tr>\n");
    }
    text_add(html, "</table>\n");
}

static void add_charts(Text *html, const History *history) {
    static const struct {
        const char *title;
        Metric first;
        int count;
        bool may_be_logarithmic;
    } charts[] = {
        {"Loss<span class='c0'>training</span><span class='c1'>evaluation</span>", METRIC_LOSS, 2, true},
        {"Evaluation accuracy", METRIC_ACCURACY, 1, false},
        {"Learning rate", METRIC_RATE, 1, false},
        {"Gradient norm", METRIC_GRADIENT_NORM, 1, true},
        {"Samples per second", METRIC_THROUGHPUT, 1, false},
    };
    const Series *loss = &history->series[METRIC_LOSS];
    if (!loss->count) return;
    text_add(html, "<div class='charts'>\n");
    for (int i = 0; i < COUNT_OF(charts); i++) {
        const Series *series = &history->series[charts[i].first];
        if (!series->count) continue;
        text_add(html, "<section><h2>%s</h2>", charts[i].title);
        chart_draw(html, series, charts[i].count, loss->last.step, charts[i].may_be_logarithmic);
        text_add(html, "</section>\n");
    }
    text_add(html, "</div>\n");
    if (loss->halvings)
        text_add(html, "<p class='note'>A line joins means over %lld steps, and its band spans their extremes.</p>\n",
                 1LL << loss->halvings);
}

static void add_bar(Text *html, const RankHistory *rank) {
    static const double ROOM_FOR_A_LABEL = 7;
    text_add(html, "<div class='bar'>");
    for (Activity a = 0; a < ACTIVITY_COUNT && rank_history_seconds(rank) > 0; a++) {
        double percent = 100 * rank->seconds[a] / rank_history_seconds(rank);
        text_add(html, "<div class='c%d' style='width: %.2f%%' title='%s: %.3f s'>", a, percent, activity_names[a],
                 rank->seconds[a]);
        if (percent >= ROOM_FOR_A_LABEL) text_add(html, "<b>%.0f%%</b>", percent);
        text_add(html, "</div>");
    }
    text_add(html, "</div>");
}

static void add_ranks(Text *html, const History *history) {
    if (!history->ranks.count) return;
    text_add(html, "<h2>Time by rank, in the last launch");
    for (Activity a = 0; a < ACTIVITY_COUNT; a++) text_add(html, "<span class='c%d'>%s</span>", a, activity_names[a]);
    text_add(html, "</h2>\n<table class='ranks'><tr><th>Rank<th>Host<th>Replica<th>Stage<th>Peak memory<th></tr>\n");
    for (int i = 0; i < history->ranks.count; i++) {
        const RankHistory *rank = &history->ranks.items[i];
        text_add(html, "<tr><td>%d</td>", i);
        if (!rank->host) {
            text_add(html, "<td colspan='5' class='note'>no progress in its log</td></tr>\n");
            continue;
        }
        add_element(html, "td", rank->host);
        text_add(html, "<td>%d</td><td>%d</td><td>%.0f MB</td><td>", rank->replica, rank->stage, rank->peak_mb);
        add_bar(html, rank);
        text_add(html, "</td></tr>\n");
    }
    text_add(html, "</table>\n");
}

void page_write(const History *history, const Digest *digest, Text *html) {
    text_add(html,
             "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
             "<meta name='viewport' content='width=device-width, initial-scale=1'>\n<style>\n%s</style>\n",
             STYLE);
    add_element(html, "title", history->folder);
    text_add(html, "</head><body>\n");
    add_element(html, "h1", history->folder);
    add_digest(html, digest);
    add_charts(html, history);
    add_ranks(html, history);
    if (history->job) {
        add_element(html, "h2", "The job");
        add_element(html, "pre", history->job);
    }
    text_add(html, "\n</body></html>\n");
}
