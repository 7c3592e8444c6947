// orchestrator/data/csv_header.h: finding a table's delimiter, its header row, and the wanted columns in that.
#pragma once

#include "orchestrator/job/job.h"

typedef struct CsvHeader {
    char delimiter;
    long line;
    int count, filled; // as in CsvRow
    int *places;       // of each wanted column
} CsvHeader;

// The header is the first row that names every wanted column; rows before it are a title.
Error *csv_header_find(Arena *arena, const char *path, const Strings *wanted, CsvHeader *header);
