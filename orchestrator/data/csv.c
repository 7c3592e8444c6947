// CSV and TSV. The wanted columns are parsed once, into doubles in the scratch file.
#include <inttypes.h>

#include "orchestrator/data/csv_header.h"
#include "orchestrator/data/csv_number.h"
#include "orchestrator/data/csv_rows.h"
#include "orchestrator/data/formats.h"

enum { PENDING_VALUES = 8192 };

typedef struct Cell {
    long line;
    const char *column, *text;
} Cell;

typedef struct TableReader {
    Arena arena;
    const char *path;
    Strings columns;
    CsvHeader header;
    int64_t samples;
    bool is_proven[MARK_COUNT]; // some number can only be read with this decimal mark
    Cell ambiguous[MARK_COUNT]; // the first number where it might be a thousands separator
    Scratch *scratch;
    double pending[PENDING_VALUES];
    int pending_count;
} TableReader;

static Error *flush(TableReader *table) {
    int64_t bytes = table->pending_count * (int64_t)sizeof(double);
    table->pending_count = 0;
    return error_wrap(scratch_append(table->scratch, table->pending, bytes), "%s", table->path);
}

static Error *read_cell(TableReader *table, Cell cell) {
    CsvNumber number;
    if (!csv_number_parse(cell.text, &number))
        return error_input("%s: line %ld (sample %" PRId64 "), column \"%s\": \"%.80s\" is %s; write a plain number "
                           "there, or remove the row",
                           table->path, cell.line, table->samples, cell.column, cell.text,
                           *cell.text ? "not a finite number" : "empty");
    if (!number.is_ambiguous) table->is_proven[number.mark] = true;
    if (number.is_ambiguous && !table->ambiguous[number.mark].line)
        table->ambiguous[number.mark] = (Cell){cell.line, cell.column, arena_format(&table->arena, "%s", cell.text)};
    table->pending[table->pending_count++] = number.value;
    return table->pending_count == PENDING_VALUES ? flush(table) : NULL;
}

// A cell too many or too few would move the others into the wrong columns.
static Error *read_row(TableReader *table, const CsvRow *row) {
    const CsvHeader *header = &table->header;
    if (row->count < header->filled || row->filled > header->count)
        return error_input(
            "%s: line %ld, which starts with \"%.40s\", has %d cell%s, but the header on line %ld has %d; "
            "%s",
            table->path, row->line, row->cells[0], row->count, row->count == 1 ? "" : "s", header->line, header->filled,
            row->count < header->filled ? "complete or remove the row"
                                        : "put quotes around any cell that holds the delimiter");
    for (int i = 0; i < table->columns.count; i++)
        TRY(read_cell(table, (Cell){row->line, table->columns.items[i], row->cells[header->places[i]]}));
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

// 1,234 is taken as a fraction only where the other numbers, or failing those the delimiter, say that it is one.
static Error *check_ambiguous(const TableReader *table, DecimalMark mark, DecimalMark other) {
    const Cell *cell = &table->ambiguous[mark];
    DecimalMark customary = table->header.delimiter == ';' ? MARK_COMMA : MARK_POINT;
    if (!cell->line || (!table->is_proven[other] && (table->is_proven[mark] || mark == customary))) return NULL;
    return error_input("%s: line %ld, column \"%s\": \"%s\" is ambiguous, since its %s may mark decimals or thousands; "
                       "save the table with commas between cells, decimal points and no thousands separators",
                       table->path, cell->line, cell->column, cell->text, mark == MARK_COMMA ? "comma" : "point");
}

static Error *read_table(TableReader *table) {
    CsvRows *rows;
    TRY(csv_header_find(&table->arena, table->path, &table->columns, &table->header));
    TRY(csv_rows_open(table->path, table->header.delimiter, &rows));
    Error *error = read_rows(table, rows);
    csv_rows_close(rows);
    TRY(error);
    TRY(check_ambiguous(table, MARK_COMMA, MARK_POINT));
    return check_ambiguous(table, MARK_POINT, MARK_COMMA);
}

Error *describe_csv(Source *source, const SourceContext *context) {
    TableReader table = {.path = source->path, .columns = context->spec->columns, .scratch = context->scratch};
    if (!table.columns.count) LIST_PUSH(&table.arena, table.columns, context->spec->name);
    int64_t start = context->scratch->file.size;
    Error *error = read_table(&table);
    source->array =
        (NpyHeader){.dtype = DTYPE_F64, .shape = SHAPE(table.samples, table.columns.count), .data_offset = start};
    source->access = &access_scratch;
    arena_free(&table.arena);
    return error;
}
