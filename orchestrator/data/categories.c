#include "orchestrator/data/categories.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/paths.h"
#include "orchestrator/data/csv_header.h"
#include "orchestrator/data/csv_number.h"
#include "orchestrator/data/csv_rows.h"

typedef struct Tally {
    int64_t numbers, texts;
    bool has_fraction;
} Tally;

typedef struct Census {
    Arena *arena;
    const StreamSpec *spec;
    Strings columns;
    Categories *categories;
    Tally *tallies; // by column
} Census;

typedef void CellVisitor(const Census *census, int column, const char *cell);

static void tally_cell(const Census *census, int column, const char *cell) {
    if (csv_cell_is_missing(cell)) return;
    Tally *tally = &census->tallies[column];
    CsvNumber number;
    bool is_number = csv_number_parse(cell, &number);
    tally->numbers += is_number;
    tally->texts += !is_number;
    tally->has_fraction |= is_number && number.value != floor(number.value);
}

static void note_value(const Census *census, int column, const char *cell) {
    Vocabulary *vocabulary = &census->categories->columns[column];
    bool is_missing = !*cell || (census->spec->missing && csv_cell_is_missing(cell));
    if (!vocabulary->is_text || is_missing || table_get(&vocabulary->places, cell)) return;
    char *value = arena_copy(census->arena, cell, strlen(cell) + 1);
    table_put(census->arena, &vocabulary->places, value, value);
    LIST_PUSH(census->arena, vocabulary->values, value);
}

// A row with too few cells is refused when the samples are read.
static Error *visit_rows(const Census *census, CsvRows *rows, const CsvHeader *header, CellVisitor *visit) {
    for (CsvRow row;;) {
        TRY(csv_rows_next(rows, &row));
        if (!row.count) return NULL;
        if (row.line <= header->line) continue;
        for (int i = 0; i < census->columns.count; i++)
            if (header->places[i] < row.count) visit(census, i, row.cells[header->places[i]]);
    }
}

static Error *visit_table(const Census *census, Arena *arena, const char *path, CellVisitor *visit) {
    InputFile file; // to refuse a pipe, which would wait
    CsvHeader header;
    CsvRows *rows;
    TRY(input_open(&file, path));
    input_close(&file);
    TRY(csv_header_find(arena, path, &census->columns, &header));
    TRY(csv_rows_open(path, header.delimiter, &rows));
    Error *error = visit_rows(census, rows, &header, visit);
    csv_rows_close(rows);
    return error;
}

static Error *visit_tables(const Census *census, const Strings *paths, CellVisitor *visit) {
    for (int i = 0; i < paths->count; i++) {
        Arena arena = {0};
        Error *error = visit_table(census, &arena, paths->items[i], visit);
        arena_free(&arena);
        TRY(error);
    }
    return NULL;
}

static int compare_values(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Categories *categories_new(Arena *arena, const StreamSpec *spec) {
    Categories *categories = ARENA_NEW(arena, Categories, 1);
    categories->count = max_int(spec->columns.count, 1);
    categories->columns = ARENA_NEW(arena, Vocabulary, categories->count);
    for (int i = 0; i < categories->count; i++)
        categories->columns[i].column = spec->columns.count ? spec->columns.items[i] : spec->name;
    return categories;
}

// A stray "#DIV/0!" must not turn measurements into categories. It is refused when it is read as a number.
static bool holds_text(Tally tally) {
    enum { NUMBERS_FOR_A_STRAY = 10 };
    return tally.texts && tally.numbers <= tally.texts * (tally.has_fraction ? 1 : NUMBERS_FOR_A_STRAY);
}

// Beside text, a column of numbers is a measurement. With no text at all, the numbers must be what is to be numbered.
static void settle_kinds(Categories *categories, const Tally *tallies) {
    bool has_text = false;
    for (int i = 0; i < categories->count; i++) has_text |= holds_text(tallies[i]);
    for (int i = 0; i < categories->count; i++) categories->columns[i].is_text = holds_text(tallies[i]) || !has_text;
}

Error *categories_find(Arena *arena, const StreamSpec *spec, Categories *categories) {
    Census census = {.arena = arena, .spec = spec, .categories = categories};
    census.tallies = ARENA_NEW(arena, Tally, categories->count);
    Strings paths = {0};
    for (int i = 0; i < categories->count; i++) LIST_PUSH(arena, census.columns, categories->columns[i].column);
    TRY(paths_matching(arena, spec->files[SPLIT_TRAIN], &paths));
    TRY(visit_tables(&census, &paths, tally_cell));
    settle_kinds(categories, census.tallies);
    TRY(visit_tables(&census, &paths, note_value));
    for (int i = 0; i < categories->count; i++) {
        Strings *values = &categories->columns[i].values;
        if (values->count) qsort((void *)values->items, (size_t)values->count, sizeof *values->items, compare_values);
        vocabulary_index(arena, &categories->columns[i]);
    }
    return NULL;
}

void vocabulary_index(Arena *arena, Vocabulary *vocabulary) {
    for (int i = 0; i < vocabulary->values.count; i++)
        table_put(arena, &vocabulary->places, vocabulary->values.items[i], (void *)&vocabulary->values.items[i]);
}

int vocabulary_number(const Vocabulary *vocabulary, const char *value) {
    const char **entry = (const char **)table_get(&vocabulary->places, value);
    return entry ? (int)(entry - vocabulary->values.items) : vocabulary->values.count;
}
