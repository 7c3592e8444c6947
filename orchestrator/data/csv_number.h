// orchestrator/data/csv_number.h: a number as people and spreadsheets write it in a cell.
#pragma once

#include <stdbool.h>

typedef enum DecimalMark { MARK_NONE, MARK_POINT, MARK_COMMA, MARK_COUNT } DecimalMark;

typedef struct CsvNumber {
    double value;
    DecimalMark mark;  // the one that the cell uses or, as in 1,234,567, implies
    bool is_ambiguous; // as 1,234 is: read with a decimal mark here, but it may be a thousands separator
} CsvNumber;

// Whether the cell is empty, or has one of the usual words for a missing value, such as NA.
bool csv_cell_is_missing(const char *cell);
// False for anything but a finite number, "true" or "false".
bool csv_number_parse(const char *cell, CsvNumber *number);
