// orchestrator/data/categories.h: the numbers that stand for a table's text cells.
#pragma once

#include "base/table.h"
#include "orchestrator/job/job.h"

typedef struct Vocabulary {
    const char *column;
    bool is_text;   // otherwise its cells are read as numbers
    Strings values; // a value's number is its place here
    Table places;   // from a value to its entry in `values`
} Vocabulary;

// By wanted column.
typedef struct Categories {
    Vocabulary *columns;
    int count;
} Categories;

// A vocabulary for each of the stream's columns, with no values yet.
Categories *categories_new(Arena *arena, const StreamSpec *spec);
// Fills them from the stream's train files.
Error *categories_find(Arena *arena, const StreamSpec *spec, Categories *categories);
// Fills `places`, once `values` is complete.
void vocabulary_index(Arena *arena, Vocabulary *vocabulary);
// A value that it lacks gets the number after its last.
int vocabulary_number(const Vocabulary *vocabulary, const char *value);
