// orchestrator/data/conventions.h: what NetCDF's attributes say of an array's values: which are missing, and how the
// rest are packed.
#pragma once

#include "orchestrator/data/source.h"

// The missing values, the bounds and the blank are in stored units.
struct Conventions {
    const char *array; // its name
    Numbers missing;
    double least, most; // of the valid values; infinite where there is no bound
    double blank;       // a row of nothing but this was never written; NaN where there is no such value
    double scale_factor, add_offset;
    bool gives_nan; // for a missing value, in place of an error
};

static inline bool conventions_pack(const Conventions *conventions) {
    return conventions && (conventions->scale_factor != 1 || conventions->add_offset != 0);
}

static inline bool conventions_give_doubles(const Conventions *conventions) {
    return conventions && (conventions_pack(conventions) || conventions->gives_nan);
}

// Has the source's missing values read as NaN.
void conventions_allow_missing(Source *source, Arena *arena);
// Finds the missing values among the source's rows [first, first + count), and makes any doubles in place.
Error *conventions_apply(const Source *source, int64_t first, int64_t count, void *rows);
