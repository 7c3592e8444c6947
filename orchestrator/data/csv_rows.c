#include "orchestrator/data/csv_rows.h"

#include <csv.h>
#include <stdlib.h>
#include <string.h>

#include "orchestrator/data/gzip.h"

enum { BUFFER_BYTES = 64 << 10, LONGEST_ROW_MB = 16 };
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define NO_BREAK_SPACE "\xC2\xA0"

struct CsvRows {
    GzipFile file;
    struct csv_parser parser;
    char buffer[BUFFER_BYTES + 1], *next; // terminated; `next` is the first byte not yet parsed
    bool has_started, has_ended, after_return;
    long line;
    // The row being gathered.
    Arena arena;
    LIST(const char *) cells;
    long first_line;
    size_t bytes;
    bool is_complete;
};

static size_t space_before(const char *end, size_t length) {
    if (length && strchr(" \t\r\n", end[-1])) return 1;
    return length >= 2 && !memcmp(end - 2, NO_BREAK_SPACE, 2) ? 2 : 0;
}

static size_t space_at(const char *text, size_t length) {
    if (length && strchr(" \t\r\n", *text)) return 1;
    return length >= 2 && !memcmp(text, NO_BREAK_SPACE, 2) ? 2 : 0;
}

static void add_cell(void *data, size_t length, void *context) {
    CsvRows *rows = context;
    const char *text = data;
    for (size_t space; (space = space_at(text, length)); length -= space) text += space;
    for (size_t space; length && (space = space_before(text + length, length));) length -= space;
    const char *cell = length ? memcpy(arena_allocate(&rows->arena, length + 1), text, length) : "";
    LIST_PUSH(&rows->arena, rows->cells, cell);
}

// Told to report every line end, libcsv calls this for empty lines too.
static void end_row(int terminator __attribute__((unused)), void *context) { ((CsvRows *)context)->is_complete = true; }

Error *csv_rows_open(const char *path, char delimiter, CsvRows **rows) {
    GzipFile file;
    TRY(gzip_open(&file, path));
    CsvRows *opened = *rows = allocate(1, sizeof *opened);
    opened->file = file;
    opened->next = opened->buffer;
    opened->line = 1;
    csv_init(&opened->parser, CSV_REPALL_NL);
    csv_set_delim(&opened->parser, (unsigned char)delimiter);
    csv_set_blk_size(&opened->parser, BUFFER_BYTES);
    return NULL;
}

static Error *refill(CsvRows *rows) {
    int got;
    TRY(gzip_read(&rows->file, rows->buffer, BUFFER_BYTES, &got));
    if (memchr(rows->buffer, 0, (size_t)got))
        return error_input("%s holds zero bytes, so it is UTF-16 or not text at all; save it as UTF-8 CSV",
                           rows->file.path);
    rows->buffer[got] = '\0';
    bool has_mark = !rows->has_started && !strncmp(rows->buffer, BYTE_ORDER_MARK, 3);
    rows->next = rows->buffer + (has_mark ? 3 : 0);
    rows->has_started = true;
    rows->has_ended = !got;
    return NULL;
}

static Error *unclosed_quote(const CsvRows *rows) {
    return error_input("%s: line %ld: a quote is not closed; close it, and double any quote inside a cell",
                       rows->file.path, rows->first_line);
}

// Parses up to the next line end, so that at most one row is completed and its line is known.
static Error *parse_line(CsvRows *rows) {
    size_t length = strcspn(rows->next, "\r\n");
    char terminator = rows->next[length];
    bool ends_line = terminator == '\r' || (terminator == '\n' && (length || !rows->after_return));
    length += terminator != '\0';
    if (csv_parse(&rows->parser, rows->next, length, add_cell, end_row, rows) != length) return unclosed_quote(rows);
    rows->next += length;
    rows->line += ends_line;
    rows->after_return = terminator == '\r';
    // A stray quote is harmless within a line (5" pipe), but in a cell that spans lines it means rows are being lost.
    if (terminator) csv_set_opts(&rows->parser, CSV_REPALL_NL | (rows->is_complete ? 0 : CSV_STRICT));
    rows->bytes += length;
    if (rows->bytes <= (size_t)LONGEST_ROW_MB << 20) return NULL;
    return error_input("%s: line %ld: the row is longer than the limit of %d MB; look for a quote that is not closed",
                       rows->file.path, rows->first_line, LONGEST_ROW_MB);
}

static Error *gather_row(CsvRows *rows) {
    arena_free(&rows->arena);
    memset(&rows->cells, 0, sizeof rows->cells);
    rows->first_line = rows->line;
    rows->bytes = 0;
    rows->is_complete = false;
    while (!rows->is_complete && !rows->has_ended) TRY(*rows->next ? parse_line(rows) : refill(rows));
    if (rows->is_complete) return NULL;
    csv_set_opts(&rows->parser, CSV_STRICT | CSV_STRICT_FINI);
    return csv_fini(&rows->parser, add_cell, end_row, rows) ? unclosed_quote(rows) : NULL;
}

Error *csv_rows_next(CsvRows *rows, CsvRow *row) {
    *row = (CsvRow){0};
    while (!row->filled && !rows->has_ended) {
        TRY(gather_row(rows));
        int filled = rows->cells.count;
        while (filled && !*rows->cells.items[filled - 1]) filled--;
        if (filled) *row = (CsvRow){rows->cells.items, rows->cells.count, filled, rows->first_line};
    }
    return NULL;
}

void csv_rows_close(CsvRows *rows) {
    csv_free(&rows->parser);
    gzip_close(&rows->file);
    arena_free(&rows->arena);
    free(rows);
}
