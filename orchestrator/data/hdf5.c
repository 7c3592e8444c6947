// HDF5, and NetCDF-4, which is HDF5 with conventions for packed and missing values.
#include <hdf5.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "orchestrator/data/formats.h"

enum { CHUNK_CACHE_BYTES = 16 << 20, CHUNK_CACHE_SLOTS = 4099, MOST_OPEN = 8, MOST_LINKS = 100000 };
#define NETCDF_DEFAULT_FILL 0x1.ep122 // where a float variable was never written

typedef struct Hdf5Array {
    const char *name;
    hid_t file, data, space, memory_type; // while open
    bool is_packed;                       // read as doubles, and then:
    double scale_factor, add_offset;
    double fill_value, missing_value; // NaN where there is none
} Hdf5Array;

// Not every build of the library is thread-safe.
static pthread_mutex_t library = PTHREAD_MUTEX_INITIALIZER;
// A program that calls tutti may use HDF5 too, so its error printing is only put aside.
static H5E_auto2_t callers_printer;
static void *callers_stream;

static void enter_library(void) {
    pthread_mutex_lock(&library);
    H5Eget_auto2(H5E_DEFAULT, &callers_printer, &callers_stream);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
}

static void leave_library(void) {
    H5Eclear2(H5E_DEFAULT);
    H5Eset_auto2(H5E_DEFAULT, callers_printer, callers_stream);
    pthread_mutex_unlock(&library);
}

// Keeps the innermost reason, passing over those of the search for a plug-in, which hide the filter's name.
static herr_t keep_reason(unsigned depth __attribute__((unused)), const H5E_error2_t *entry, void *text) {
    if (!((Text *)text)->length && entry->desc && entry->maj_num != H5E_PLUGIN) text_add(text, "%.200s", entry->desc);
    return 0;
}

// Call it straight after the failure: the next call to the library forgets the reason.
static Error *library_error(const Source *source) {
    Text reason = {0};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_reason, &reason);
    Error *error = error_input("%s cannot be read as HDF5 (%s); write it again, with gzip or no compression",
                               source->path, text_chars(&reason));
    text_free(&reason);
    return error;
}

static void release(Hdf5Array *array) {
    if (array->memory_type > 0) H5Tclose(array->memory_type);
    if (array->space > 0) H5Sclose(array->space);
    if (array->data > 0) H5Dclose(array->data);
    if (array->file > 0) H5Fclose(array->file);
    array->memory_type = array->space = array->data = array->file = 0;
}

static Error *open_file(const Source *source, Hdf5Array *array) {
    hid_t options = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_cache(options, 0, CHUNK_CACHE_SLOTS, CHUNK_CACHE_BYTES, 1);
#if H5_VERSION_GE(1, 10, 7) && !(H5_VERS_MINOR == 12 && H5_VERS_RELEASE == 0)
    H5Pset_file_locking(options, true, true); // carries on where a cluster's file system has no locks
#endif
    array->file = H5Fopen(source->path, H5F_ACC_RDONLY, options);
    Error *error = array->file < 0 ? library_error(source) : NULL;
    H5Pclose(options);
    return error;
}

static Error *open_data(const Source *source, Hdf5Array *array) {
    array->data = H5Dopen2(array->file, array->name, H5P_DEFAULT);
    if (array->data < 0) return library_error(source);
    array->space = H5Dget_space(array->data);
    hid_t stored_type = H5Dget_type(array->data);
    array->memory_type =
        array->is_packed ? H5Tcopy(H5T_NATIVE_DOUBLE) : H5Tget_native_type(stored_type, H5T_DIR_ASCEND);
    Error *error = array->memory_type < 0 ? library_error(source) : NULL;
    H5Tclose(stored_type);
    return error;
}

static Error *hdf5_open(Source *source) {
    enter_library();
    Error *error = open_file(source, source->state);
    if (!error) error = open_data(source, source->state);
    if (error) release(source->state);
    leave_library();
    return error;
}

static void hdf5_close(Source *source) {
    enter_library();
    release(source->state);
    leave_library();
}

static Error *unpack(const Source *source, int64_t first, int64_t count, double *values) {
    const Hdf5Array *array = source->state;
    int64_t row = shape_count(source_row_shape(source));
    for (int64_t i = 0; i < count * row; i++) {
        if (values[i] == array->fill_value || values[i] == array->missing_value)
            return error_input("%s: sample %" PRId64 " of \"%s\" holds %.9g, which marks a missing value; replace the "
                               "value or drop the sample",
                               source->path, first + i / row, array->name, values[i]);
        values[i] = values[i] * array->scale_factor + array->add_offset;
    }
    return NULL;
}

static Error *hdf5_read(Source *source, int64_t first, int64_t count, void *rows) {
    const Hdf5Array *array = source->state;
    const Shape *shape = &source->array.shape;
    hsize_t start[MAX_RANK] = {(hsize_t)first}, extent[MAX_RANK] = {(hsize_t)count};
    for (int i = 1; i < shape->rank; i++) extent[i] = (hsize_t)shape->dims[i];
    enter_library();
    hid_t memory_space = H5Screate_simple((int)shape->rank, extent, NULL);
    bool failed = H5Sselect_hyperslab(array->space, H5S_SELECT_SET, start, NULL, extent, NULL) < 0 ||
                  H5Dread(array->data, array->memory_type, memory_space, array->space, H5P_DEFAULT, rows) < 0;
    Error *error = failed ? library_error(source) : NULL;
    H5Sclose(memory_space);
    leave_library();
    return !error && array->is_packed ? unpack(source, first, count, rows) : error;
}

static const Access access_hdf5 = {hdf5_open, hdf5_read, hdf5_close, MOST_OPEN};

static bool is_data_set(hid_t group, const char *name) {
    hid_t object = H5Oopen(group, name, H5P_DEFAULT);
    if (object < 0) return false;
    bool found = H5Iget_type(object) == H5I_DATASET;
    H5Oclose(object);
    return found;
}

typedef struct Listing {
    Arena arena;
    Strings names;
    int links;
} Listing;

static herr_t list_link(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    Listing *listing = context;
    if (link->type == H5L_TYPE_HARD && is_data_set(group, name))
        LIST_PUSH(&listing->arena, listing->names, arena_format(&listing->arena, "%s", name));
    return ++listing->links >= MOST_LINKS;
}

static Error *choose_data_set(const Source *source, Hdf5Array *array, const SourceContext *context) {
    array->name = context->spec->key ? context->spec->key : context->spec->name;
    if (is_data_set(array->file, array->name)) return NULL;
    Listing listing = {0};
    const char *chosen = NULL;
    Error *error = H5Lvisit(array->file, H5_INDEX_NAME, H5_ITER_INC, list_link, &listing) < 0
                       ? library_error(source)
                       : choose_array(source, context->spec, &listing.names, &chosen);
    if (!error) array->name = arena_format(context->arena, "%s", chosen);
    arena_free(&listing.arena);
    return error;
}

// h5py stores booleans as an enumeration of bytes.
static bool find_type(hid_t type, DType *dtype) {
    static const DType floats[] = {[2] = DTYPE_F16, [4] = DTYPE_F32, [8] = DTYPE_F64};
    static const DType with_sign[] = {[1] = DTYPE_I8, [2] = DTYPE_I16, [4] = DTYPE_I32, [8] = DTYPE_I64};
    static const DType without_sign[] = {[1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
    H5T_class_t kind = H5Tget_class(type);
    size_t size = H5Tget_size(type);
    if ((kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM) || size > 8) return false;
    *dtype = (kind == H5T_FLOAT ? floats : H5Tget_sign(type) == H5T_SGN_NONE ? without_sign : with_sign)[size];
    return dtype_size(*dtype) == (int64_t)size;
}

static Error *find_shape(Source *source, const Hdf5Array *array) {
    hsize_t dims[H5S_MAX_RANK];
    int rank = H5Sget_simple_extent_dims(array->space, dims, NULL);
    if (rank < 0) return library_error(source);
    source->array.shape.rank = rank;
    for (int i = 0; i < min_int(rank, MAX_RANK); i++) source->array.shape.dims[i] = (int64_t)dims[i];
    if (shape_is_valid(source->array.shape)) return NULL;
    return error_input("%s: \"%s\" is too large: the limits are %d axes and %" PRId64 " elements", source->path,
                       array->name, MAX_RANK, MAX_ELEMENTS);
}

// `otherwise` unless the attribute is one number.
static double attribute_or(hid_t data, const char *name, double otherwise) {
    if (H5Aexists(data, name) <= 0) return otherwise;
    hid_t attribute = H5Aopen(data, name, H5P_DEFAULT), space = H5Aget_space(attribute);
    double value;
    if (H5Sget_simple_extent_npoints(space) != 1 || H5Aread(attribute, H5T_NATIVE_DOUBLE, &value) < 0)
        value = otherwise;
    H5Sclose(space);
    H5Aclose(attribute);
    return value;
}

static void find_packing(Hdf5Array *array, DType dtype) {
    bool has_default_fill = dtype_is_float(dtype) && H5Aexists(array->data, "DIMENSION_LIST") > 0;
    array->scale_factor = attribute_or(array->data, "scale_factor", 1);
    array->add_offset = attribute_or(array->data, "add_offset", 0);
    array->fill_value = attribute_or(array->data, "_FillValue", has_default_fill ? NETCDF_DEFAULT_FILL : NAN);
    array->missing_value = attribute_or(array->data, "missing_value", NAN);
    array->is_packed =
        array->scale_factor != 1 || array->add_offset != 0 || !isnan(array->fill_value) || !isnan(array->missing_value);
}

// Whether reading one row means reading whole chunks that hold other rows too.
static bool chunks_span_rows(const Source *source, const Hdf5Array *array) {
    hid_t layout = H5Dget_create_plist(array->data);
    hsize_t chunk[MAX_RANK] = {0};
    bool spans = H5Pget_layout(layout) == H5D_CHUNKED && H5Pget_chunk(layout, MAX_RANK, chunk) > 0 && chunk[0] > 1;
    H5Pclose(layout);
    return spans && source->array.shape.rank;
}

static Error *describe_data_set(Source *source, Hdf5Array *array, const SourceContext *context) {
    TRY(open_file(source, array));
    TRY(choose_data_set(source, array, context));
    TRY(open_data(source, array));
    if (!find_type(array->memory_type, &source->array.dtype))
        return error_input("%s: \"%s\" does not hold plain numbers; store booleans, integers or floats", source->path,
                           array->name);
    TRY(find_shape(source, array));
    find_packing(array, source->array.dtype);
    if (array->is_packed) source->array.dtype = DTYPE_F64;
    source->is_slow_to_shuffle = chunks_span_rows(source, array);
    return NULL;
}

Error *describe_hdf5(Source *source, const SourceContext *context) {
    source->state = ARENA_NEW(context->arena, Hdf5Array, 1);
    source->access = &access_hdf5;
    enter_library();
    Error *error = describe_data_set(source, source->state, context);
    release(source->state);
    leave_library();
    return error;
}
