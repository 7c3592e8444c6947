#include "orchestrator/data/csv_header.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wctype.h>

#include "base/table.h"
#include "orchestrator/data/csv_rows.h"
#include "orchestrator/data/formats.h"

enum { MOST_TITLE_ROWS = 100, ABSENT = -1, REPEATED = -2 };

// A row read with one delimiter, as a possible header.
typedef struct Candidate {
    CsvHeader header;
    Strings names;
    int found; // wanted columns
} Candidate;

// The same for names that differ in letter case or in white space. Needs a UTF-8 locale for letters beyond ASCII.
static const char *normalize(Arena *arena, const char *name) {
    enum { NO_BREAK_SPACE = 0xA0 };
    char *normalized = arena_allocate(arena, strlen(name) * MB_CUR_MAX + 1), *next = normalized;
    for (bool after_space = false; *name;) {
        wchar_t letter;
        int bytes = mbtowc(&letter, name, MB_CUR_MAX);
        bool is_space = bytes > 0 && (iswspace((wint_t)letter) || letter == NO_BREAK_SPACE);
        if (after_space && !is_space && next > normalized) *next++ = ' ';
        if (bytes <= 0)
            *next++ = *name; // not UTF-8, so the byte stands for itself
        else if (!is_space)
            next += max_int(wctomb(next, (wchar_t)towlower((wint_t)letter)), 0);
        after_space = is_space;
        name += max_int(bytes, 1);
    }
    return normalized;
}

static void note_place(Arena *arena, Table *places, const char *name, int place) {
    if (table_get(places, name)) place = REPEATED;
    table_put(arena, places, name, arena_copy(arena, &place, sizeof place));
}

// An exact match wins, so that "T" and "t" can be two columns. Returns how many were found.
static int match_columns(const CsvRow *row, const Strings *wanted, int *places) {
    Arena arena = {0};
    Table exact = {0}, normalized = {0};
    for (int i = 0; i < row->filled; i++) {
        note_place(&arena, &exact, row->cells[i], i);
        note_place(&arena, &normalized, normalize(&arena, row->cells[i]), i);
    }
    if (*row->cells[0] == '#')
        note_place(&arena, &normalized, normalize(&arena, row->cells[0] + 1), 0); // numpy.savetxt's
    int found = 0;
    for (int i = 0; i < wanted->count; i++) {
        const int *place = table_get(&exact, wanted->items[i]);
        if (!place) place = table_get(&normalized, normalize(&arena, wanted->items[i]));
        places[i] = place ? *place : ABSENT;
        found += place != NULL;
    }
    arena_free(&arena);
    return found;
}

// More of the wanted names is better, then more cells. Failing any, that still picks the likeliest row to show.
static void consider(Arena *arena, const CsvRow *row, char delimiter, const Strings *wanted, Candidate *best) {
    int *places = allocate((size_t)wanted->count, sizeof *places), found = match_columns(row, wanted, places);
    if (found > best->found || (found == best->found && row->filled > best->header.filled)) {
        *best = (Candidate){{delimiter, row->line, row->count, row->filled}, .found = found};
        best->header.places = arena_copy(arena, places, (size_t)wanted->count * sizeof *places);
        for (int i = 0; i < row->filled; i++) LIST_PUSH(arena, best->names, arena_format(arena, "%s", row->cells[i]));
    }
    free(places);
}

static Error *search_with(Arena *arena, const char *path, char delimiter, const Strings *wanted, Candidate *best) {
    CsvRows *rows;
    TRY(csv_rows_open(path, delimiter, &rows));
    Error *error = NULL;
    for (int i = 0; i <= MOST_TITLE_ROWS; i++) {
        CsvRow row;
        error = csv_rows_next(rows, &row);
        if (error || !row.count || (best->found == wanted->count && row.line > best->header.line)) break;
        consider(arena, &row, delimiter, wanted, best);
    }
    csv_rows_close(rows);
    return error;
}

// The comma comes late, so that a table of one column may have decimal commas.
static Error *search(Arena *arena, const char *path, const Strings *wanted, Candidate *best) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    Error *error = NULL;
    for (const char *delimiter = "\t;,|"; *delimiter; delimiter++)
        error = error_first(error, search_with(arena, path, *delimiter, wanted, best));
    uselocale(before);
    if (utf8) freelocale(utf8);
    if (!best->found) return error;
    error_free(error); // quotes may look broken under the wrong delimiter
    return NULL;
}

static Error *missing_column(const char *path, const Candidate *best, const char *name) {
    Text names = {0};
    list_names(&names, best->names.items, best->names.count);
    Error *error = error_input("%s has no column \"%s\": line %ld has %s; set `columns` to names from the header row",
                               path, name, best->header.line, text_chars(&names));
    text_free(&names);
    return error;
}

Error *csv_header_find(Arena *arena, const char *path, const Strings *wanted, CsvHeader *header) {
    Candidate best = {0};
    TRY(search(arena, path, wanted, &best));
    if (!best.header.places) return error_input("%s has no rows", path);
    for (int i = 0; i < wanted->count; i++) {
        if (best.header.places[i] == ABSENT) return missing_column(path, &best, wanted->items[i]);
        if (best.header.places[i] == REPEATED)
            return error_input("%s: line %ld: more than one column is called \"%s\"; rename the others", path,
                               best.header.line, wanted->items[i]);
    }
    *header = best.header;
    return NULL;
}
