#include "orchestrator/data/csv_marks.h"

#include <math.h>
#include <string.h>

#include "base/folder.h"
#include "base/paths.h"
#include "orchestrator/data/csv_rows.h"

void column_marks_note(ColumnMarks *marks, Arena *arena, CellPlace cell, const CsvNumber *number) {
    if (!number->is_ambiguous) {
        marks->proof.of[number->mark] = true;
        if (number->mark != MARK_NONE) return;
        marks->has_small_integer |= number->value != 0 && fabs(number->value) < 1000;
        marks->has_large_integer |= fabs(number->value) >= 1000;
        return;
    }
    bool is_first = !marks->ambiguous[number->mark].line;
    bool is_first_padded = !marks->padded.line && cell.text[strlen(cell.text) - 1] == '0';
    if (is_first || is_first_padded) cell.text = arena_format(arena, "%s", cell.text);
    if (is_first) marks->ambiguous[number->mark] = cell;
    if (is_first_padded) marks->padded = cell;
}

static bool decides(Proof proof) { return proof.of[MARK_POINT] || proof.of[MARK_COMMA]; }

static void add_proof(Proof *sum, Proof more) {
    for (int mark = 0; mark < MARK_COUNT; mark++) sum->of[mark] |= more.of[mark];
}

typedef struct Tally {
    Proof proof;
    int64_t numbers, others;
} Tally;

static Error *tally_columns(CsvRows *rows, const CsvHeader *header, Tally *tallies) {
    for (CsvRow row;;) {
        TRY(csv_rows_next(rows, &row));
        if (!row.count) return NULL;
        if (row.line <= header->line) continue;
        for (int i = 0; i < min_int(row.filled, header->count); i++) {
            CsvNumber number;
            if (csv_number_parse(row.cells[i], &number)) {
                tallies[i].numbers++;
                if (!number.is_ambiguous) tallies[i].proof.of[number.mark] = true;
            } else if (*row.cells[i]) {
                tallies[i].others++;
            }
        }
    }
}

// Adds what every column shows, wanted or not. One that is mostly text has no say: its "1.2" may be a version.
static Error *survey_table(const char *path, const CsvHeader *header, Proof *proof) {
    CsvRows *rows;
    TRY(csv_rows_open(path, header->delimiter, &rows));
    Arena arena = {0};
    Tally *tallies = ARENA_NEW(&arena, Tally, header->count);
    Error *error = tally_columns(rows, header, tallies);
    for (int i = 0; i < header->count; i++)
        if (tallies[i].numbers >= tallies[i].others) add_proof(proof, tallies[i].proof);
    arena_free(&arena);
    csv_rows_close(rows);
    return error;
}

static Error *survey_sibling(const char *path, const Strings *columns, SiblingTables *siblings) {
    Arena arena = {0};
    CsvHeader header;
    InputFile file; // to pass over a pipe, which would wait
    Error *error = input_open(&file, path);
    input_close(&file);
    if (!error) error = csv_header_find(&arena, path, columns, &header);
    if (!error && header.delimiter == siblings->delimiter) error = survey_table(path, &header, &siblings->proof);
    arena_free(&arena);
    return error;
}

// A sibling's own faults are named when it is opened for its samples, and `predict` needs no train files at all.
static Error *find_proof_of_siblings(const TableMarks *table, const SourceContext *context, Proof *proof) {
    SiblingTables *siblings = context->tables;
    Error *error = NULL;
    if (siblings->delimiter != table->header->delimiter) {
        *siblings = (SiblingTables){.delimiter = table->header->delimiter};
        Arena arena = {0};
        Strings paths = {0};
        for (Split split = 0; split < SPLIT_COUNT && !error; split++)
            if (context->spec->files[split])
                error = only_failure(paths_matching(&arena, context->spec->files[split], &paths));
        for (int i = 0; i < paths.count && !error; i++)
            if (strcmp(paths.items[i], table->path) != 0)
                error = only_failure(survey_sibling(paths.items[i], table->columns, siblings));
        arena_free(&arena);
    }
    *proof = siblings->proof;
    return error;
}

// For a column that proves nothing itself. Each wider circle is asked only if the one before proves nothing either.
static Error *find_wider_proof(const TableMarks *table, const SourceContext *context, Proof *proof) {
    for (int i = 0; i < table->columns->count; i++) add_proof(proof, table->marks[i].proof);
    if (!decides(*proof) && table->header->count > table->columns->count)
        TRY(survey_table(table->path, table->header, proof));
    return decides(*proof) ? NULL : find_proof_of_siblings(table, context, proof);
}

// MARK_NONE where the numbers disagree.
static DecimalMark decimal_mark(Proof proof, char delimiter) {
    if (proof.of[MARK_POINT]) return proof.of[MARK_COMMA] ? MARK_NONE : MARK_POINT;
    return proof.of[MARK_COMMA] || delimiter == ';' ? MARK_COMMA : MARK_POINT;
}

static Error *check_column(const TableMarks *table, int column, Proof proof, const SourceContext *context) {
    const ColumnMarks *marks = &table->marks[column];
    const char *name = table->columns->items[column];
    for (DecimalMark mark = MARK_POINT; mark < MARK_COUNT; mark++) {
        const CellPlace *cell = &marks->ambiguous[mark];
        if (!cell->line || decimal_mark(proof, table->header->delimiter) == mark) continue;
        return error_input("%s: line %ld, column \"%s\": \"%s\" is ambiguous, since its %s may mark decimals or "
                           "thousands; save the table with commas between cells, decimal points and no thousands "
                           "separators",
                           table->path, cell->line, name, cell->text, mark == MARK_COMMA ? "comma" : "point");
    }
    // A program that writes the fraction 1.200 also writes 950.000, and never a bare 950.
    if (!decides(proof) && marks->padded.line && marks->has_small_integer && !marks->has_large_integer)
        source_warn(
            context, WARNING_AMBIGUOUS_NUMBER,
            "%s: line %ld, column \"%s\": \"%s\" is read as a fraction, but the column looks like whole numbers; "
            "if it is, save the table with no thousands separators",
            table->path, marks->padded.line, name, marks->padded.text);
    return NULL;
}

static bool is_in_doubt(const ColumnMarks *marks) {
    return !decides(marks->proof) && (marks->ambiguous[MARK_POINT].line || marks->ambiguous[MARK_COMMA].line);
}

Error *csv_marks_check(const TableMarks *table, const SourceContext *context) {
    bool has_doubt = false;
    for (int i = 0; i < table->columns->count; i++) has_doubt |= is_in_doubt(&table->marks[i]);
    Proof wider = {0};
    if (has_doubt) TRY(find_wider_proof(table, context, &wider));
    for (int i = 0; i < table->columns->count; i++)
        TRY(check_column(table, i, is_in_doubt(&table->marks[i]) ? wider : table->marks[i].proof, context));
    return NULL;
}
