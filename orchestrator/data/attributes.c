// The attributes have the meanings that netCDF4-python gives them.
#include "orchestrator/data/attributes.h"

#include <math.h>

#include "orchestrator/data/conventions.h"

typedef struct Variable {
    const Attributes *attributes;
    const char *title; // for messages
    const SourceContext *context;
    DType stored;     // as the file declares it
    bool is_unsigned; // though `stored` has a sign
} Variable;

static bool has(const Variable *variable, const char *name) {
    return variable->attributes->has(variable->attributes->owner, name);
}

static Numbers numbers_of(const Variable *variable, const char *name) {
    return variable->attributes->numbers(variable->attributes->owner, name);
}

static double packing_number(const Variable *variable, const char *name, double otherwise) {
    Numbers numbers = numbers_of(variable, name);
    if (numbers.count == 1) return numbers.items[0];
    if (has(variable, name))
        source_warn(variable->context, WARNING_UNREAD_ATTRIBUTE,
                    "%s: its %s is not one number, so it is not applied; if the values are packed, give the stream "
                    "`scale` and `shift`",
                    variable->title, name);
    return otherwise;
}

// What a stored value that equals this attribute reads as. The attribute's own type may be wider.
static double as_stored(const Variable *variable, double value) {
    if (variable->stored == DTYPE_F32) return (float)value;
    bool wraps = variable->is_unsigned && value < 0 && dtype_holds(variable->stored, value);
    return wraps ? value + ldexp(1, 8 * (int)dtype_size(variable->stored)) : value;
}

static void add_markers(const Variable *variable, const char *name, Conventions *conventions) {
    Numbers markers = numbers_of(variable, name);
    for (int i = 0; i < markers.count; i++)
        if (!isnan(markers.items[i]))
            LIST_PUSH(variable->context->arena, conventions->missing, as_stored(variable, markers.items[i]));
}

// A bound that packed integers cannot hold is in unpacked units, against the convention, and is passed over.
static bool are_bounds(const Variable *variable, const Conventions *conventions, Numbers numbers) {
    if (dtype_is_float(variable->stored) || !conventions_pack(conventions)) return true;
    for (int i = 0; i < numbers.count; i++)
        if (numbers.items[i] != floor(numbers.items[i]) || !dtype_holds(variable->stored, numbers.items[i]))
            return false;
    return true;
}

static void find_bounds(const Variable *variable, Conventions *conventions) {
    Numbers range = numbers_of(variable, "valid_range");
    if (range.count == 2 && are_bounds(variable, conventions, range)) {
        conventions->least = as_stored(variable, range.items[0]);
        conventions->most = as_stored(variable, range.items[1]);
        return;
    }
    Numbers least = numbers_of(variable, "valid_min"), most = numbers_of(variable, "valid_max");
    if (least.count == 1 && are_bounds(variable, conventions, least))
        conventions->least = as_stored(variable, least.items[0]);
    if (most.count == 1 && are_bounds(variable, conventions, most))
        conventions->most = as_stored(variable, most.items[0]);
}

DType dtype_without_sign(DType dtype) {
    switch (dtype) {
    case DTYPE_I8: return DTYPE_U8;
    case DTYPE_I16: return DTYPE_U16;
    case DTYPE_I32: return DTYPE_U32;
    case DTYPE_I64: return DTYPE_U64;
    default: return dtype;
    }
}

void attributes_apply(Source *source, const Attributes *attributes, const char *name, const SourceContext *context) {
    Variable variable = {.attributes = attributes,
                         .title = arena_format(context->arena, "%s: \"%s\"", source->path, name),
                         .context = context,
                         .stored = source->array.dtype};
    if (attributes->is_unsigned) source->array.dtype = dtype_without_sign(variable.stored);
    variable.is_unsigned = source->array.dtype != variable.stored;
    Conventions found = {
        .array = name, .least = -INFINITY, .most = INFINITY, .blank = as_stored(&variable, attributes->blank_fill)};
    found.scale_factor = packing_number(&variable, "scale_factor", 1);
    found.add_offset = packing_number(&variable, "add_offset", 0);
    add_markers(&variable, "_FillValue", &found);
    add_markers(&variable, "missing_value", &found);
    if (!isnan(attributes->missing_fill))
        LIST_PUSH(context->arena, found.missing, as_stored(&variable, attributes->missing_fill));
    find_bounds(&variable, &found);
    bool marks_any = found.missing.count || isfinite(found.least) || isfinite(found.most) || !isnan(found.blank);
    if (marks_any || conventions_pack(&found)) source->conventions = arena_copy(context->arena, &found, sizeof found);
}
