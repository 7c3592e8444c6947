// A Zarr array's fill_value, which stands for every element of an absent chunk.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "orchestrator/data/zarr_parts.h"

// "0x7fc00000" gives a float's bits.
static bool read_bits(const char *text, ZarrLayout *layout) {
    size_t bytes = (size_t)dtype_size(layout->dtype), digits = strspn(text + 2, "0123456789abcdefABCDEF");
    uint64_t bits = strtoull(text, NULL, 16);
    memcpy(layout->fill, &bits, bytes);
    return digits == 2 * bytes && !text[2 + digits];
}

// One of so many digits that a double would round it.
static bool read_long_integer(const char *text, ZarrLayout *layout) {
    errno = 0;
    uint64_t bits = layout->dtype == DTYPE_I64 ? (uint64_t)strtoll(text, NULL, 10) : strtoull(text, NULL, 10);
    memcpy(layout->fill, &bits, sizeof bits);
    return !errno && (layout->dtype == DTYPE_I64 || (layout->dtype == DTYPE_U64 && *text != '-'));
}

static bool read_fill(const json_t *value, ZarrLayout *layout) {
    const char *text = zarr_json_text(value);
    bool is_float = dtype_is_float(layout->dtype);
    if (is_float && !strncmp(text, "0x", 2)) return read_bits(text, layout);
    double number = json_is_true(value) ? 1 : 0;
    if (!json_is_boolean(value) && !zarr_json_number(value, &number)) return false;
    if (!is_float && (!isfinite(number) || number != floor(number))) return false;
    if (!is_float && *text) return read_long_integer(text, layout);
    int64_t integer = json_integer_value(value);
    if (json_is_integer(value))
        dtype_convert(layout->fill, layout->dtype, &integer, DTYPE_I64, 1);
    else
        dtype_convert(layout->fill, layout->dtype, &number, DTYPE_F64, 1);
    return is_float || dtype_holds(layout->dtype, number);
}

Error *zarr_read_fill(const json_t *value, ZarrLayout *layout) {
    layout->has_fill = value && !json_is_null(value);
    if (!layout->has_fill || read_fill(value, layout)) return NULL;
    Arena arena = {0};
    Error *error = error_input("fill_value is %s, which is no value of %s", zarr_json_quote(&arena, value),
                               dtype_name(layout->dtype));
    arena_free(&arena);
    return error;
}
