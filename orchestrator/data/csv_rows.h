// orchestrator/data/csv_rows.h: a delimited text file as rows of cells, one row at a time.
#pragma once

#include "base/error.h"

typedef struct CsvRows CsvRows;

// Valid until the next row is read. Cells have no padding or quotes.
typedef struct CsvRow {
    const char *const *cells;
    int count;  // 0 at the end of the file
    int filled; // up to the last cell that is not empty
    long line;  // where the row starts, from 1
} CsvRow;

Error *csv_rows_open(const char *path, char delimiter, CsvRows **rows);
// Passes over rows whose cells are all empty.
Error *csv_rows_next(CsvRows *rows, CsvRow *row);
void csv_rows_close(CsvRows *rows);
