// A Zarr array's attributes, as xarray writes NetCDF's.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "orchestrator/data/attributes.h"
#include "orchestrator/data/cast.h"
#include "orchestrator/data/zarr_parts.h"

typedef struct ZarrAttributes {
    const json_t *object;
    Arena *arena;
} ZarrAttributes;

// In version 3, xarray writes a float's _FillValue as the base64 of a little-endian double.
static bool read_base64_double(const char *text, double *number) {
    enum { DIGITS = 11, BITS_PER_DIGIT = 6, SPARE_BITS = DIGITS * BITS_PER_DIGIT - 64 };
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if (strspn(text, alphabet) != DIGITS || strcmp(text + DIGITS, "=") != 0) return false;
    uint64_t bits = 0;
    for (int i = 0; i < DIGITS; i++) {
        uint64_t digit = (uint64_t)(strchr(alphabet, text[i]) - alphabet);
        int dropped = i == DIGITS - 1 ? SPARE_BITS : 0;
        bits = bits << (BITS_PER_DIGIT - dropped) | digit >> dropped;
    }
    bits = __builtin_bswap64(bits);
    memcpy(number, &bits, sizeof bits);
    return true;
}

static bool has(void *owner, const char *name) {
    const ZarrAttributes *attributes = owner;
    return json_object_get(attributes->object, name) != NULL;
}

static Numbers numbers_of(void *owner, const char *name) {
    const ZarrAttributes *attributes = owner;
    const json_t *value = json_object_get(attributes->object, name);
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    Numbers numbers = {0};
    if (count > MOST_ATTRIBUTE_NUMBERS) return numbers;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        double number;
        if (!zarr_json_number(item, &number) && !read_base64_double(zarr_json_text(item), &number)) return (Numbers){0};
        LIST_PUSH(attributes->arena, numbers, number);
    }
    return numbers;
}

// In version 2, xarray writes _FillValue as the fill_value. Other writers mean nothing by theirs, which is mostly 0.
static double missing_fill(const ZarrNode *node, const ZarrLayout *layout, const json_t *attributes) {
    bool is_from_xarray = json_object_get(attributes, "_ARRAY_DIMENSIONS") != NULL;
    double fill = NAN;
    if (node->version == 2 && is_from_xarray && layout->has_fill && layout->dtype != DTYPE_BOOL)
        cast_to_doubles(&fill, layout->fill, layout->dtype, 1);
    return fill;
}

Error *zarr_read_conventions(Source *source, const ZarrNode *node, const ZarrLayout *layout, const json_t *attributes,
                             const SourceContext *context) {
    if (attributes && !json_is_object(attributes) && !json_is_null(attributes))
        return error_input("%s: its attributes are not a JSON object", node->metadata);
    const json_t *sign = json_object_get(attributes, "_Unsigned");
    ZarrAttributes owner = {.object = attributes, .arena = context->arena};
    Attributes read = {.owner = &owner,
                       .has = has,
                       .numbers = numbers_of,
                       .is_unsigned = json_is_true(sign) || !strcasecmp(zarr_json_text(sign), "true"),
                       .missing_fill = missing_fill(node, layout, attributes),
                       .blank_fill = NAN};
    attributes_apply(source, &read, node->name, context);
    return NULL;
}
