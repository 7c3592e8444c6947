// orchestrator/data/shelf.h: the rows of a supply that this rank has at hand, which a dataset reads as it would a file.
#pragma once

#include "orchestrator/job/supply.h"

typedef struct Shelf {
    const Supply *supply;
    Pages values; // row after row, in the order of their places
    Pages index;
    int64_t slots;
} Shelf;

// Makes room for that many rows at a time; until then, reading is an error. Release the shelf even after an error.
Error *shelf_reserve(Shelf *shelf, int64_t rows);
void shelf_release(Shelf *shelf);
void shelf_clear(Shelf *shelf);
// Says where among `values` a row lies. Only rows that have a place may be read.
void shelf_place(Shelf *shelf, int64_t row, int64_t place);
