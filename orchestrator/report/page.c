#include "orchestrator/report/page.h"

#include <stdio.h>

#include "orchestrator/report/chart.h"
#include "orchestrator/report/figures.h"
#include "orchestrator/report/html.h"

const char *const activity_names[ACTIVITY_COUNT] = {"compute", "communication", "data", "idle"};

static const char STYLE[] =
    ":root { color-scheme: light dark }\n"
    "body { font: 15px/1.5 system-ui, sans-serif; max-width: 1160px; margin: 2em auto; padding: 0 1em }\n"
    "h1 { font-size: 1.5em } h2 { font-size: 1.05em; margin: 1.2em 0 .3em }\n"
    "h1, h2, .legend, .digest td { overflow-wrap: anywhere } h2 span { font-weight: normal; margin-left: .7em }\n"
    "h2 .activity { white-space: nowrap } .activity::before { content: '\\25A0  ' }\n"
    "th, td { text-align: left; vertical-align: top; padding: .1em 1.2em .1em 0 } th { white-space: nowrap }\n"
    "pre { background: #8881; padding: 1em; overflow: auto } .note { opacity: .7 } .wide { overflow-x: auto }\n"
    ".ruled { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    ".ruled tr { border-bottom: 1px solid #8883 } .ruled td { white-space: nowrap }\n"
    ".run, .value { width: max-content; max-width: min(28em, 42vw); white-space: normal; overflow-wrap: anywhere }\n"
    // The switch and the legend stay in sight while the charts scroll by.
    ".controls { position: sticky; top: 0; z-index: 1; background: Canvas; margin-top: 1.2em; padding: .4em 0;\n"
    "  border-bottom: 1px solid #8883 } label { margin-left: .5em; cursor: pointer } input { margin-right: .4em }\n"
    ".legend { max-height: 20vh; overflow-y: auto } .entry { display: inline-block } .legend .entry { margin-right: "
    "1em }\n"
    ".charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 0 2em }\n"
    "figure { margin: 0 } figure:not(.automatic) { display: none } figure svg { display: block }\n"
    ".figures:has(#linear:checked) figure:not(.linear), .figures:has(#log:checked) figure:not(.log) { display: none }\n"
    ".figures:has(#linear:checked) .linear, .figures:has(#log:checked) .log { display: block }\n"
    "figcaption { font-size: .8em; opacity: .7; text-align: right; min-height: 1.5em; padding-right: 4.6% }\n"
    ".c0 { color: #2f7ed8 } .c1 { color: #e0762a } .c2 { color: #2a9d6f } .c3 { color: #858b94 }\n"
    ".c4 { color: #d63c4a } .c5 { color: #9463d6 } .c6 { color: #b5a018 } .c7 { color: #20b2c9 }\n"
    ".c8 { color: #e272b8 } .c9 { color: #96613f } .d1 .line { stroke-dasharray: 6 5 } .d2 .line { stroke-dasharray: 0 "
    "4 }\n"
    "text { font-size: 12px; fill: currentColor; opacity: .7 } .grid { stroke: #8884 } circle { fill: currentColor }\n"
    "@media (max-width: 500px) { text { font-size: 16px } }\n"
    ".line { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round; stroke-linecap: round }\n"
    ".key { width: 24px; height: 10px; margin-right: .4em } .key .line { stroke-width: 3 }\n"
    ".best { stroke: #888; stroke-dasharray: 3 3 } .floor { stroke: currentColor }\n"
    ".ring { fill: transparent; stroke: currentColor; stroke-width: 2.2 }\n"
    "polygon { fill: currentColor; stroke: currentColor; opacity: .22 }\n"
    ".ranks { width: 100%; white-space: nowrap } .ranks td:last-child { width: 60%; padding-right: 0 }\n"
    ".bar { display: flex; min-width: 24em } .bar div { background: currentColor; overflow: hidden; text-align: center "
    "}\n"
    ".bar b { color: white; font-weight: normal }\n";

static void add_digest(Text *html, const Digest *digest) {
    text_add(html, "<table class='digest'>\n");
    for (int i = 0; i < digest->count; i++) {
        text_add(html, "<tr>");
        html_add_element(html, "th", digest->items[i].label);
        html_add_element(html, "td", digest->items[i].text);
        text_add(html, "</tr>\n");
    }
    text_add(html, "</table>\n");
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
    for (Activity a = 0; a < ACTIVITY_COUNT; a++)
        text_add(html, " <span class='activity c%d'>%s</span>", a, activity_names[a]);
    text_add(html, "</h2>\n<div class='wide'><table class='ranks'><tr><th>Rank<th>Host<th>Replica<th>Stage<th>Peak "
                   "memory<th></tr>\n");
    for (int i = 0; i < history->ranks.count; i++) {
        const RankHistory *rank = &history->ranks.items[i];
        text_add(html, "<tr><td>%d</td>", i);
        if (!rank->host) {
            text_add(html, "<td colspan='5' class='note'>no progress in its log</td></tr>\n");
            continue;
        }
        html_add_element(html, "td", rank->host);
        text_add(html, "<td>%d</td><td>%d</td><td>%.0f MB</td><td>", rank->replica, rank->stage, rank->peak_mb);
        add_bar(html, rank);
        text_add(html, "</td></tr>\n");
    }
    text_add(html, "</table></div>\n");
}

static void add_run_name(Text *html, const Runs *runs, int run) {
    text_add(html, "<th><div class='run'>");
    chart_draw_key(html, run);
    html_add_text(html, runs->items[run]->folder);
    text_add(html, "</div></th>");
}

static void add_rows(Text *html, const Runs *runs, const Rows *rows) {
    text_add(html, "<div class='wide'><table class='ruled'>\n<tr>");
    const Strings *headings = &rows->items[0];
    for (int column = 0; column < headings->count; column++) html_add_element(html, "th", headings->items[column]);
    text_add(html, "</tr>\n");
    for (int run = 0; run < runs->count; run++) {
        const Strings *cells = &rows->items[run + 1];
        text_add(html, "<tr>");
        add_run_name(html, runs, run);
        for (int column = 1; column < cells->count; column++) html_add_element(html, "td", cells->items[column]);
        text_add(html, "</tr>\n");
    }
    text_add(html, "</table></div>\n");
}

static void add_value(Text *html, const char *value) {
    text_add(html, "<td><div class='value'>");
    html_add_text(html, value);
    text_add(html, "</div></td>");
}

static void add_row_for_each_run(Text *html, const Runs *runs, const Differences *differences) {
    text_add(html, "<tr><th>Run</th>");
    for (int key = 0; key < differences->count; key++) html_add_element(html, "th", differences->items[key].key);
    for (int run = 0; run < runs->count; run++) {
        text_add(html, "</tr>\n<tr>");
        add_run_name(html, runs, run);
        for (int key = 0; key < differences->count; key++) add_value(html, differences->items[key].values[run]);
    }
    text_add(html, "</tr>\n");
}

static void add_row_for_each_key(Text *html, const Runs *runs, const Differences *differences) {
    text_add(html, "<tr><th>Key</th>");
    for (int run = 0; run < runs->count; run++) add_run_name(html, runs, run);
    for (int key = 0; key < differences->count; key++) {
        text_add(html, "</tr>\n<tr>");
        html_add_element(html, "th", differences->items[key].key);
        for (int run = 0; run < runs->count; run++) add_value(html, differences->items[key].values[run]);
    }
    text_add(html, "</tr>\n");
}

static void add_differences(Text *html, const Runs *runs, const Differences *differences) {
    html_add_element(html, "h2", "Where the jobs differ");
    if (!differences->count) {
        html_add_element(html, "p", "In no key but the folder.");
        return;
    }
    text_add(html, "<div class='wide'><table class='ruled'>\n");
    if (runs->count > differences->count) // whichever is narrower
        add_row_for_each_run(html, runs, differences);
    else
        add_row_for_each_key(html, runs, differences);
    text_add(html, "</table></div>\n");
}

static void open_page(Text *html, const char *title) {
    text_add(html,
             "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
             "<meta name='viewport' content='width=device-width, initial-scale=1'>\n<style>\n%s</style>\n",
             STYLE);
    html_add_element(html, "title", title);
    text_add(html, "</head><body>\n");
    html_add_element(html, "h1", title);
}

static void close_page(Text *html) { text_add(html, "\n</body></html>\n"); }

void page_write(const Runs *runs, const Digest *digest, Text *html) {
    const History *history = runs->items[0];
    open_page(html, history->folder);
    add_digest(html, digest);
    figures_write(html, runs);
    add_ranks(html, history);
    if (history->job) {
        html_add_element(html, "h2", "The job");
        html_add_element(html, "pre", history->job);
    }
    close_page(html);
}

void page_write_comparison(const Runs *runs, const Comparison *comparison, Text *html) {
    char title[32];
    snprintf(title, sizeof title, "%d runs", runs->count);
    open_page(html, title);
    add_rows(html, runs, &comparison->progress);
    if (comparison->best.count) {
        html_add_element(html, "h2", "At the best step");
        add_rows(html, runs, &comparison->best);
    }
    add_differences(html, runs, &comparison->differences);
    figures_write(html, runs);
    if (comparison->warnings.count) {
        html_add_element(html, "h2", "Warnings");
        add_digest(html, &comparison->warnings);
    }
    close_page(html);
}
