// An HDF5 data set's attributes, and the fill values that NetCDF implies.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "orchestrator/data/attributes.h"
#include "orchestrator/data/formats.h"
#include "orchestrator/data/hdf5_parts.h"

typedef struct Variable {
    hid_t data;
    const char *title; // for messages
    const SourceContext *context;
    DType stored; // as the file declares it
    Error *error; // the first failure to read an attribute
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

static bool has(void *owner, const char *name) {
    Variable *variable = owner;
    htri_t exists = H5Aexists(variable->data, name);
    if (exists < 0) note_failure(variable);
    return exists > 0;
}

static Numbers numbers_of(void *owner, const char *name) {
    Variable *variable = owner;
    Numbers numbers = {0};
    if (!has(variable, name)) return numbers;
    hid_t attribute = H5Aopen(variable->data, name, H5P_DEFAULT);
    if (attribute < 0) {
        note_failure(variable);
        return numbers;
    }
    hid_t type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    if ((H5Tget_class(type) == H5T_INTEGER || H5Tget_class(type) == H5T_FLOAT) && count > 0 &&
        count <= MOST_ATTRIBUTE_NUMBERS) {
        numbers = (Numbers){.items = ARENA_NEW(variable->context->arena, double, count), .count = (int)count};
        if (H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers.items) < 0) note_failure(variable);
    }
    H5Sclose(space);
    H5Tclose(type);
    H5Aclose(attribute);
    return numbers;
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
static void find_default_fill(Variable *variable, const char *path, Attributes *attributes) {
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
    bool changes_sign = attributes->is_unsigned && dtype_without_sign(variable->stored) != variable->stored;
    if (dtype_size(variable->stored) > 1 && !changes_sign)
        attributes->missing_fill = fill;
    else if (is_filled)
        attributes->blank_fill = fill;
}

Error *hdf5_read_conventions(Source *source, hid_t data, const char *name, const SourceContext *context) {
    Variable variable = {.data = data,
                         .title = arena_format(context->arena, "%s: \"%s\"", source->path, name),
                         .context = context,
                         .stored = source->array.dtype};
    Attributes attributes = {.owner = &variable,
                             .has = has,
                             .numbers = numbers_of,
                             .is_unsigned = text_starts_with(data, "_Unsigned", "true"),
                             .missing_fill = NAN,
                             .blank_fill = NAN};
    find_default_fill(&variable, source->path, &attributes);
    attributes_apply(source, &attributes, name, context);
    return variable.error;
}
