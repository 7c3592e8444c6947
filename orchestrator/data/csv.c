// CSV and TSV. The wanted columns are parsed once, into doubles in the scratch file.
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "orchestrator/data/categories.h"
#include "orchestrator/data/csv_marks.h"
#include "orchestrator/data/csv_rows.h"
#include "orchestrator/data/formats.h"

enum { PENDING_VALUES = 8192 };

typedef struct TableReader {
    Arena arena;
    const char *path;
    const StreamSpec *spec;
    Strings columns;
    CsvHeader header;
    int64_t samples;
    ColumnMarks *marks; // by wanted column
    long total_line;    // of the latest row, if it calls itself a total
    Scratch *scratch;
    double pending[PENDING_VALUES];
    int pending_count;
} TableReader;

static Error *flush(TableReader *table) {
    int64_t bytes = table->pending_count * (int64_t)sizeof(double);
    table->pending_count = 0;
    return error_wrap(scratch_append(table->scratch, table->pending, bytes), "%s", table->path);
}

static Error *add_value(TableReader *table, double value) {
    table->pending[table->pending_count++] = value;
    return table->pending_count == PENDING_VALUES ? flush(table) : NULL;
}

static Error *bad_cell(const TableReader *table, long line, int column, const char *text) {
    const char *other_way = "";
    if (csv_cell_is_missing(text))
        other_way = ", or give the stream `missing`";
    else if (table->spec->categories)
        other_way =
            ". The column is mostly numbers, so it is not numbered; if it holds names, give it a stream of its own";
    else if (!table->samples)
        other_way = ". If the column holds names, give the stream `categories = true;`, or leave it out of `columns`";
    return error_input(
        "%s: line %ld (sample %" PRId64 "), column \"%s\": \"%.80s\" is %s; write %s there, or remove the row%s",
        table->path, line, table->samples, table->columns.items[column], text, *text ? "not a finite number" : "empty",
        !*text && table->spec->categories ? "a value" : "a plain number", other_way);
}

static Error *read_cell(TableReader *table, long line, int column, const char *text) {
    if (table->spec->missing && csv_cell_is_missing(text)) return add_value(table, NAN);
    const Categories *categories = table->spec->vocabularies;
    if (categories && categories->columns[column].is_text)
        return *text ? add_value(table, vocabulary_number(&categories->columns[column], text))
                     : bad_cell(table, line, column, text);
    CsvNumber number;
    if (!csv_number_parse(text, &number)) return bad_cell(table, line, column, text);
    column_marks_note(&table->marks[column], &table->arena, (CellPlace){.line = line, .text = text}, &number);
    return add_value(table, number.value);
}

static bool is_total(const char *label) {
    static const char *const labels[] = {"total", "totals", "grand total", "sum"};
    for (int i = 0; i < COUNT_OF(labels); i++)
        if (!strcasecmp(label, labels[i])) return true;
    return false;
}

// A cell too many or too few would move the others into the wrong columns.
static Error *read_row(TableReader *table, const CsvRow *row) {
    const CsvHeader *header = &table->header;
    if (row->count < header->filled || row->filled > header->count)
        return error_input(
            "%s: line %ld, which starts with \"%.40s\", has %d cell%s, but the header on line %ld has %d; %s",
            table->path, row->line, row->cells[0], row->count, row->count == 1 ? "" : "s", header->line, header->filled,
            row->count < header->filled ? "complete or remove the row"
                                        : "put quotes around any cell that holds the delimiter");
    for (int i = 0; i < table->columns.count; i++) TRY(read_cell(table, row->line, i, row->cells[header->places[i]]));
    table->total_line = is_total(row->cells[0]) ? row->line : 0;
    table->samples++;
    return NULL;
}

static Error *read_rows(TableReader *table, CsvRows *rows) {
    for (CsvRow row;;) {
        TRY(csv_rows_next(rows, &row));
        if (!row.count) return flush(table);
        if (row.line > table->header.line) TRY(read_row(table, &row));
    }
}

static Error *check_whole_table(const TableReader *table, const SourceContext *context) {
    if (table->total_line)
        return error_input(
            "%s: line %ld is labelled as a total, not a sample; remove the row, or change its first cell", table->path,
            table->total_line);
    TableMarks marks = {
        .path = table->path, .header = &table->header, .columns = &table->columns, .marks = table->marks};
    return csv_marks_check(&marks, context);
}

static Error *read_table(TableReader *table, const SourceContext *context) {
    CsvHeader header;
    CsvRows *rows;
    TRY(csv_header_find(&table->arena, table->path, &table->columns, &header));
    table->header = header;
    table->marks = ARENA_NEW(&table->arena, ColumnMarks, table->columns.count);
    TRY(csv_rows_open(table->path, header.delimiter, &rows));
    Error *error = read_rows(table, rows);
    csv_rows_close(rows);
    return error ? error : check_whole_table(table, context);
}

Error *describe_csv(Source *source, const SourceContext *context) {
    TableReader table = {
        .path = source->path, .spec = context->spec, .columns = context->spec->columns, .scratch = context->scratch};
    if (!table.columns.count) LIST_PUSH(&table.arena, table.columns, context->spec->name);
    int64_t start = context->scratch->file.size;
    Error *error = read_table(&table, context);
    source->array =
        (NpyHeader){.dtype = DTYPE_F64, .shape = SHAPE(table.samples, table.columns.count), .data_offset = start};
    source->access = &access_scratch;
    arena_free(&table.arena);
    return error;
}
