// NetCDF's attributes for packed and missing values, with the meanings that netCDF4-python gives them.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "orchestrator/data/conventions.h"
#include "orchestrator/data/formats.h"
#include "orchestrator/data/hdf5_parts.h"

typedef struct Variable {
    hid_t data;
    const char *title; // for messages
    const SourceContext *context;
    DType stored;     // as the file declares it
    bool is_unsigned; // though `stored` has a sign
    Error *error;     // the first failure to read an attribute
} Variable;

static bool text_starts_with(hid_t data, const char *name, const char *start) {
    if (H5Aexists(data, name) <= 0) return false;
    hid_t attribute = H5Aopen(data, name, H5P_DEFAULT), type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    bool is_text = H5Tget_class(type) == H5T_STRING && H5Sget_simple_extent_npoints(space) == 1, matches = false;
    if (is_text && H5Tis_variable_str(type) > 0) {
        char *text = NULL;
        matches = H5Aread(attribute, type, (void *)&text) >= 0 && text && !strncasecmp(text, start, strlen(start));
        H5free_memory(text);
    } else if (is_text) {
        Arena arena = {0};
        char *text = arena_allocate(&arena, H5Tget_size(type) + 1);
        matches = H5Aread(attribute, type, text) >= 0 && !strncasecmp(text, start, strlen(start));
        arena_free(&arena);
    }
    H5Sclose(space);
    H5Tclose(type);
    H5Aclose(attribute);
    return matches;
}

bool hdf5_is_bare_dimension(hid_t data) {
    return text_starts_with(data, "NAME", "This is a netCDF dimension but not a netCDF variable");
}

static void note_failure(Variable *variable) {
    variable->error = error_first(variable->error, hdf5_error(variable->title));
}

static bool has(Variable *variable, const char *name) {
    htri_t exists = H5Aexists(variable->data, name);
    if (exists < 0) note_failure(variable);
    return exists > 0;
}

// None where the attribute is absent, or holds something else.
static Numbers numbers_of(Variable *variable, const char *name) {
    enum { MOST_NUMBERS = 1 << 16 };
    Numbers numbers = {0};
    if (!has(variable, name)) return numbers;
    hid_t attribute = H5Aopen(variable->data, name, H5P_DEFAULT);
    if (attribute < 0) {
        note_failure(variable);
        return numbers;
    }
    hid_t type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    if ((H5Tget_class(type) == H5T_INTEGER || H5Tget_class(type) == H5T_FLOAT) && count > 0 && count <= MOST_NUMBERS) {
        numbers = (Numbers){.items = ARENA_NEW(variable->context->arena, double, count), .count = (int)count};
        if (H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers.items) < 0) note_failure(variable);
    }
    H5Sclose(space);
    H5Tclose(type);
    H5Aclose(attribute);
    return numbers;
}

static double packing_number(Variable *variable, const char *name, double otherwise) {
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

static void add_markers(Variable *variable, const char *name, Conventions *conventions) {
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

static void find_bounds(Variable *variable, Conventions *conventions) {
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

// The value that HDF5 gives to whatever is not written, or NaN.
static double fill_property(hid_t data) {
    hid_t layout = H5Dget_create_plist(data);
    double fill;
    if (H5Pget_fill_value(layout, H5T_NATIVE_DOUBLE, &fill) < 0) fill = NAN;
    H5Pclose(layout);
    return fill;
}

// NetCDF fills a variable that has no _FillValue with one of these. In plain HDF5 they are values like any other.
static void add_default_fill(Variable *variable, const char *path, Conventions *conventions) {
    static const double fills[DTYPE_COUNT] = {
        [DTYPE_I8] = -127,          [DTYPE_U8] = 255,          [DTYPE_I16] = -32767,  [DTYPE_U16] = 65535,
        [DTYPE_I32] = -2147483647., [DTYPE_U32] = 4294967295., [DTYPE_I64] = -0x1p63, [DTYPE_U64] = 0x1p64,
        [DTYPE_F32] = 0x1.ep122,    [DTYPE_F64] = 0x1.ep122};
    double fill = fills[variable->stored];
    if (fill == 0 || has(variable, "_FillValue")) return;
    bool is_filled = fill_property(variable->data) == fill;
    bool has_dimensions = has(variable, "DIMENSION_LIST");
    bool is_netcdf = has(variable, "_Netcdf4Dimid") || has(variable, "_Netcdf4Coordinates") ||
                     H5Aexists_by_name(variable->data, "/", "_NCProperties", H5P_DEFAULT) > 0 ||
                     (has_dimensions && is_filled);
    // No measurement equals the floats' fill, so a hint is enough for those.
    bool may_be_netcdf = has_dimensions || is_filled || has_extension(path, ".nc") || has_extension(path, ".nc4");
    if (!is_netcdf && !(may_be_netcdf && dtype_is_float(variable->stored))) return;
    // Bytes, and integers that were given the other sign, use their whole range: 255 is a white pixel.
    if (dtype_size(variable->stored) > 1 && !variable->is_unsigned)
        LIST_PUSH(variable->context->arena, conventions->missing, fill);
    else if (is_filled)
        conventions->blank = as_stored(variable, fill);
}

static DType without_sign(DType dtype) {
    switch (dtype) {
    case DTYPE_I8: return DTYPE_U8;
    case DTYPE_I16: return DTYPE_U16;
    case DTYPE_I32: return DTYPE_U32;
    case DTYPE_I64: return DTYPE_U64;
    default: return dtype;
    }
}

Error *hdf5_read_conventions(Source *source, hid_t data, const char *name, const SourceContext *context) {
    Variable variable = {.data = data,
                         .title = arena_format(context->arena, "%s: \"%s\"", source->path, name),
                         .context = context,
                         .stored = source->array.dtype};
    if (text_starts_with(data, "_Unsigned", "true")) source->array.dtype = without_sign(variable.stored);
    variable.is_unsigned = source->array.dtype != variable.stored;
    Conventions found = {.array = name, .least = -INFINITY, .most = INFINITY, .blank = NAN};
    found.scale_factor = packing_number(&variable, "scale_factor", 1);
    found.add_offset = packing_number(&variable, "add_offset", 0);
    add_markers(&variable, "_FillValue", &found);
    add_markers(&variable, "missing_value", &found);
    add_default_fill(&variable, source->path, &found);
    find_bounds(&variable, &found);
    bool marks_any = found.missing.count || isfinite(found.least) || isfinite(found.most) || !isnan(found.blank);
    if (marks_any || conventions_pack(&found)) source->conventions = arena_copy(context->arena, &found, sizeof found);
    return variable.error;
}
