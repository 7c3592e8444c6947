// `tutti report`: sums a run folder up, or compares several, in a page and in a few lines.
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/file.h"
#include "orchestrator/cli/commands.h"
#include "orchestrator/cli/report_words.h"

static void print_line(const char *label, const char *text) { printf("%-12s %s\n", label, text); }

static int count_characters(const char *utf8) {
    int count = 0;
    for (; *utf8; utf8++) count += (*utf8 & 0xC0) != 0x80;
    return count;
}

static void print_rows(Arena *arena, const Rows *rows) {
    int columns = rows->items[0].count, *widths = ARENA_NEW(arena, int, columns);
    for (const Strings *row = rows->items; row < rows->items + rows->count; row++)
        for (int i = 0; i < columns; i++) widths[i] = max_int(widths[i], count_characters(row->items[i]));
    for (const Strings *row = rows->items; row < rows->items + rows->count; row++) {
        for (int i = 0; i < columns - 1; i++)
            printf("%s%*s  ", row->items[i], widths[i] - count_characters(row->items[i]), "");
        puts(row->items[columns - 1]);
    }
    puts("");
}

static void print_differences(Arena *arena, const Runs *runs, const Differences *differences) {
    Rows rows = {0};
    Strings headings = {0};
    LIST_PUSH(arena, headings, "Differs");
    for (int run = 0; run < runs->count; run++) LIST_PUSH(arena, headings, runs->items[run]->folder);
    LIST_PUSH(arena, rows, headings);
    for (int i = 0; i < differences->count; i++) {
        Strings cells = {0};
        LIST_PUSH(arena, cells, differences->items[i].key);
        for (int run = 0; run < runs->count; run++) LIST_PUSH(arena, cells, differences->items[i].values[run]);
        LIST_PUSH(arena, rows, cells);
    }
    print_rows(arena, &rows);
}

static void report_one(const Runs *runs, Text *html) {
    Digest digest = digest_of_run(runs->items[0], (double)time(NULL));
    for (int i = 0; i < digest.count; i++) print_line(digest.items[i].label, digest.items[i].text);
    page_write(runs, &digest, html);
}

static void report_several(Arena *arena, const Runs *runs, Text *html) {
    Comparison comparison = comparison_of_runs(arena, runs, (double)time(NULL));
    print_rows(arena, &comparison.progress);
    if (comparison.best.count) print_rows(arena, &comparison.best);
    if (comparison.differences.count)
        print_differences(arena, runs, &comparison.differences);
    else
        puts("The jobs differ in no key but the folder.\n");
    for (int i = 0; i < comparison.warnings.count; i++) {
        DigestLine warning = comparison.warnings.items[i];
        print_line("Warning", arena_format(arena, "%s: %s", warning.label, warning.text));
    }
    page_write_comparison(runs, &comparison, html);
}

// The page is renamed into place, which would replace a device or a link rather than write to it.
static Error *prepare_output(Arena *arena, const char *path) {
    struct stat status;
    bool names_a_folder = !*path || path[strlen(path) - 1] == '/';
    if (names_a_folder || (!lstat(path, &status) && !S_ISREG(status.st_mode)))
        return error_input("--output \"%s\" is not a plain file; give the page's name, such as runs.html", path);
    return error_wrap(folder_create(path_folder(arena, path)), "--output");
}

static Error *report(Arena *arena, Runs *runs, const Arguments *arguments) {
    for (int i = 0; i < arguments->subjects.count; i++) {
        LIST_PUSH(arena, *runs, NULL);
        TRY(history_read(arguments->subjects.items[i], &runs->items[i]));
    }
    const char *path = arguments->output;
    if (path)
        TRY(prepare_output(arena, path));
    else
        path = runs->count == 1 ? path_join(arena, arguments->subject, "report.html") : "report.html";

    Text html = {0};
    if (runs->count == 1)
        report_one(runs, &html);
    else
        report_several(arena, runs, &html);
    TRY(file_write_text(path, &html));
    print_line("Report", path);
    return NULL;
}

Error *report_command(const Arguments *arguments) {
    Arena arena = {0};
    Runs runs = {0};
    Error *error = report(&arena, &runs, arguments);
    for (int i = 0; i < runs.count; i++) history_free(runs.items[i]);
    arena_free(&arena);
    return error;
}
