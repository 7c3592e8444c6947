// orchestrator/data/csv_marks.h: whether the point of 1.200, or the comma of 1,200, marks decimals or thousands.
#pragma once

#include "orchestrator/data/csv_header.h"
#include "orchestrator/data/csv_number.h"
#include "orchestrator/data/source.h"

// For each decimal mark, whether some number can only be read with it.
typedef struct Proof {
    bool of[MARK_COUNT];
} Proof;

typedef struct CellPlace {
    long line; // 0 for none
    const char *text;
} CellPlace;

// What the numbers of a column show. Starts as {0}.
typedef struct ColumnMarks {
    Proof proof;
    CellPlace ambiguous[MARK_COUNT];           // the first number where that mark might be a thousands separator
    CellPlace padded;                          // the first ambiguous number that ends in 0
    bool has_small_integer, has_large_integer; // with no mark at all: below 1000 but not 0, and from 1000 on
} ColumnMarks;

void column_marks_note(ColumnMarks *marks, Arena *arena, CellPlace cell, const CsvNumber *number);

// What all of a stream's tables show, in both splits. They are read for this only if one leaves a doubt. Starts as {0}.
typedef struct SiblingTables {
    char delimiter; // only tables with this one have a say; 0 until they are read
    Proof proof;
} SiblingTables;

typedef struct TableMarks {
    const char *path;
    const CsvHeader *header;
    const Strings *columns;   // the wanted ones
    const ColumnMarks *marks; // by wanted column
} TableMarks;

// Ambiguous numbers have been read as fractions. Refuses the table unless that is what they are.
Error *csv_marks_check(const TableMarks *table, const SourceContext *context);
