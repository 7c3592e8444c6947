#include "orchestrator/data/conventions.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "orchestrator/data/cast.h"

enum { CHUNK = 1024 };

static bool is_valid(const Conventions *conventions, double value) {
    return !(value < conventions->least || value > conventions->most); // a NaN is named when it is converted
}

static bool is_marker(const Conventions *conventions, double value) {
    for (int i = 0; i < conventions->missing.count; i++)
        if (value == conventions->missing.items[i]) return true;
    return false;
}

static Error *missing_value(const Source *source, int64_t sample, double value) {
    const Conventions *conventions = source->conventions;
    Text why = {0};
    if (is_valid(conventions, value))
        text_add(&why, "marks a missing value");
    else
        text_add(&why, "counts as missing, since valid_range, valid_min or valid_max allows only %.10g to %.10g",
                 conventions->least, conventions->most);
    Error *error = error_input("%s: sample %" PRId64 " of \"%s\" holds %.10g, which %s; replace the value or drop the "
                               "sample, or give the stream `missing`",
                               source->path, sample, conventions->array, value, why.chars);
    text_free(&why);
    return error;
}

static Error *check_row(const Source *source, int64_t sample, const char *row, int64_t elements) {
    const Conventions *conventions = source->conventions;
    DType dtype = source->array.dtype;
    double values[CHUNK];
    bool is_blank = elements > 1;
    for (int64_t first = 0; first < elements; first += CHUNK) {
        int64_t length = min64(CHUNK, elements - first);
        cast_to_doubles(values, row + first * dtype_size(dtype), dtype, length);
        for (int64_t i = 0; i < length; i++)
            if (!is_valid(conventions, values[i]) || is_marker(conventions, values[i]))
                return missing_value(source, sample, values[i]);
        for (int64_t i = 0; i < length && is_blank; i++) is_blank = values[i] == conventions->blank;
    }
    return is_blank ? missing_value(source, sample, conventions->blank) : NULL;
}

// From the end, since a double takes the room of several stored values.
static void widen(void *rows, DType dtype, int64_t count) {
    double values[CHUNK];
    for (int64_t end = count; end > 0; end -= CHUNK) {
        int64_t first = max64(end - CHUNK, 0), length = end - first;
        cast_to_doubles(values, (const char *)rows + first * dtype_size(dtype), dtype, length);
        memcpy((double *)rows + first, values, (size_t)length * sizeof *values);
    }
}

static void mark_missing(const Conventions *conventions, double *row, int64_t elements) {
    bool is_blank = elements > 1;
    for (int64_t i = 0; i < elements && is_blank; i++) is_blank = row[i] == conventions->blank;
    for (int64_t i = 0; i < elements; i++)
        if (is_blank || !is_valid(conventions, row[i]) || is_marker(conventions, row[i])) row[i] = NAN;
}

static void unpack(double *values, int64_t count, double scale_factor, double add_offset) {
    FOR_EACH(count, values[i] = values[i] * scale_factor + add_offset);
}

void conventions_allow_missing(Source *source, Arena *arena) {
    if (!source->conventions) return;
    Conventions *lenient = arena_copy(arena, source->conventions, sizeof *lenient);
    lenient->gives_nan = true;
    source->conventions = lenient;
}

Error *conventions_apply(const Source *source, int64_t first, int64_t count, void *rows) {
    const Conventions *conventions = source->conventions;
    int64_t elements = shape_count(source_row_shape(source)), row_bytes = source_row_bytes(source);
    if (!conventions->gives_nan)
        for (int64_t i = 0; i < count; i++)
            TRY(check_row(source, first + i, (const char *)rows + i * row_bytes, elements));
    if (conventions_give_doubles(conventions)) widen(rows, source->array.dtype, count * elements);
    if (conventions->gives_nan)
        for (int64_t i = 0; i < count; i++) mark_missing(conventions, (double *)rows + i * elements, elements);
    if (conventions_pack(conventions))
        unpack(rows, count * elements, conventions->scale_factor, conventions->add_offset);
    return NULL;
}
