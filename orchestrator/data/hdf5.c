// The rows of an HDF5 data set. Those that lie flat in the file are read without the library.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "orchestrator/data/hdf5_parts.h"

// An open file takes its chunk cache and about OPEN_FILE_BYTES more; a stream's files share OPEN_BYTES.
enum { LARGEST_CACHE_BYTES = 16 << 20, CACHE_SLOTS = 4099, OPEN_FILE_BYTES = 512 << 10, OPEN_BYTES = 132 << 20 };

typedef struct Hdf5Array {
    const char *name;
    size_t cache_bytes;
    bool is_virtual;
    hid_t file, data, space, memory_type; // while open
} Hdf5Array;

static void release(Hdf5Array *array) {
    if (array->memory_type > 0) H5Tclose(array->memory_type);
    if (array->space > 0) H5Sclose(array->space);
    if (array->data > 0) H5Dclose(array->data);
    if (array->file > 0) H5Fclose(array->file);
    array->memory_type = array->space = array->data = array->file = 0;
}

static Error *open_data(const Source *source, Hdf5Array *array) {
    hid_t access = hdf5_data_access();
    H5Pset_chunk_cache(access, array->cache_bytes ? CACHE_SLOTS : 0, array->cache_bytes, 1);
    array->data = H5Dopen2(array->file, array->name, access);
    Error *error = array->data < 0 ? hdf5_error(source->path) : NULL;
    H5Pclose(access);
    TRY(error);
    array->space = H5Dget_space(array->data);
    hid_t stored_type = H5Dget_type(array->data);
    array->memory_type = H5Tget_native_type(stored_type, H5T_DIR_ASCEND);
    error = array->memory_type < 0 ? hdf5_error(source->path) : NULL;
    H5Tclose(stored_type);
    return error;
}

static Error *reopen(const Source *source, Hdf5Array *array) {
    release(array);
    TRY(hdf5_open_file(source->path, &array->file));
    TRY(open_data(source, array));
    // Otherwise a read would overrun its buffer.
    bool is_as_described = (int64_t)H5Tget_size(array->memory_type) == dtype_size(source->array.dtype) &&
                           H5Sget_simple_extent_ndims(array->space) == source->array.shape.rank;
    return is_as_described ? NULL : error_input("%s: \"%s\" has changed its type or shape", source->path, array->name);
}

static Error *hdf5_open(Source *source) {
    hdf5_enter();
    Error *error = reopen(source, source->state);
    if (error) release(source->state);
    hdf5_leave();
    return error;
}

static void hdf5_close(Source *source) {
    hdf5_enter();
    release(source->state);
    hdf5_leave();
}

// The library keeps each source of a virtual data set open, and one that it has no descriptor for reads as zeros.
// Opening the data set anew closes them all, so that is done well before descriptors run out.
static Error *spare_descriptors(const Source *source, Hdf5Array *array) {
    int lowest_free = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (lowest_free < 0)
        return error_input("%s: the sources of \"%s\" cannot all be opened: %s; raise `ulimit -n`", source->path,
                           array->name, strerror(errno));
    close(lowest_free);
    struct rlimit limit;
    bool are_scarce = !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)lowest_free > limit.rlim_cur / 4 * 3;
    return are_scarce ? reopen(source, array) : NULL;
}

static Error *read_rows(const Source *source, const Hdf5Array *array, int64_t first, int64_t count, void *rows) {
    const Shape *shape = &source->array.shape;
    hsize_t start[MAX_RANK] = {(hsize_t)first}, extent[MAX_RANK] = {(hsize_t)count};
    for (int i = 1; i < shape->rank; i++) extent[i] = (hsize_t)shape->dims[i];
    hid_t memory_space = H5Screate_simple((int)shape->rank, extent, NULL);
    bool failed = H5Sselect_hyperslab(array->space, H5S_SELECT_SET, start, NULL, extent, NULL) < 0 ||
                  H5Dread(array->data, array->memory_type, memory_space, array->space, H5P_DEFAULT, rows) < 0;
    Error *error = failed ? hdf5_error(source->path) : NULL;
    H5Sclose(memory_space);
    return error;
}

static Error *hdf5_read(Source *source, int64_t first, int64_t count, void *rows) {
    Hdf5Array *array = source->state;
    hdf5_enter();
    Error *error = read_rows(source, array, first, count, rows);
    if (!error && array->is_virtual) error = spare_descriptors(source, array);
    hdf5_leave();
    return error;
}

static const Access access_hdf5 = {.open = hdf5_open, .read = hdf5_read, .close = hdf5_close};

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
    if (rank < 0) return hdf5_error(source->path);
    source->array.shape.rank = rank;
    for (int i = 0; i < min_int(rank, MAX_RANK); i++) source->array.shape.dims[i] = (int64_t)dims[i];
    if (shape_is_valid(source->array.shape)) return NULL;
    return error_input("%s: \"%s\" is too large: the limits are %d axes and %" PRId64 " elements", source->path,
                       array->name, MAX_RANK, MAX_ELEMENTS);
}

// A chunk that holds several rows is worth keeping for the next of them. Two such bands fit, for windows that straddle.
static void plan_chunk_cache(Source *source, Hdf5Array *array, hid_t layout) {
    hsize_t chunk[MAX_RANK] = {0};
    H5Pget_chunk(layout, MAX_RANK, chunk);
    source->is_slow_to_shuffle = chunk[0] > 1;
    if (source->is_slow_to_shuffle || H5Pget_nfilters(layout) > 0) source->band_rows = (int64_t)chunk[0];
    double bytes = source->is_slow_to_shuffle ? 2 * (double)chunk[0] * (double)dtype_size(source->array.dtype) : 0;
    for (int i = 1; i < source->array.shape.rank; i++)
        bytes *= (double)round_up(source->array.shape.dims[i], max64((int64_t)chunk[i], 1));
    array->cache_bytes = bytes < LARGEST_CACHE_BYTES ? (size_t)bytes : LARGEST_CACHE_BYTES;
}

// Whether the values lie in the stream's own file, one after another and as the machine holds them.
static bool lies_flat(const Source *source, const Hdf5Array *array, Arena *arena) {
    hid_t stored_type = H5Dget_type(array->data);
    bool is_native = H5Tequal(stored_type, array->memory_type) > 0;
    H5Tclose(stored_type);
    H5D_space_status_t status;
    return is_native && H5Dget_space_status(array->data, &status) >= 0 && status == H5D_SPACE_STATUS_ALLOCATED &&
           H5Dget_offset(array->data) != HADDR_UNDEF && !strcmp(hdf5_holder(arena, array->data), source->path);
}

static void choose_access(Source *source, Hdf5Array *array, Arena *arena) {
    hid_t layout = H5Dget_create_plist(array->data);
    H5D_layout_t kind = H5Pget_layout(layout);
    if (kind == H5D_CONTIGUOUS && !H5Pget_external_count(layout) && lies_flat(source, array, arena)) {
        source->array.data_offset = (int64_t)H5Dget_offset(array->data);
    } else {
        array->is_virtual = kind == H5D_VIRTUAL;
        if (array->is_virtual) array->cache_bytes = LARGEST_CACHE_BYTES; // for its sources' chunks
        if (kind == H5D_CHUNKED) plan_chunk_cache(source, array, layout);
        source->access = &access_hdf5;
        source->is_slow_to_open = true;
        source->most_open = (int)(OPEN_BYTES / (array->cache_bytes + OPEN_FILE_BYTES));
    }
    H5Pclose(layout);
}

static Error *describe_data_set(Source *source, Hdf5Array *array, const SourceContext *context) {
    TRY(hdf5_open_file(source->path, &array->file));
    TRY(hdf5_choose_data_set(source, array->file, context, &array->name));
    TRY(open_data(source, array));
    if (!find_type(array->memory_type, &source->array.dtype))
        return error_input("%s: \"%s\" does not hold plain numbers; store booleans, integers or floats", source->path,
                           array->name);
    TRY(find_shape(source, array));
    TRY(hdf5_check_storage(source, array->data, array->name, context));
    TRY(hdf5_read_conventions(source, array->data, array->name, context));
    choose_access(source, array, context->arena);
    return NULL;
}

Error *describe_hdf5(Source *source, const SourceContext *context) {
    source->state = ARENA_NEW(context->arena, Hdf5Array, 1);
    hdf5_enter();
    Error *error = describe_data_set(source, source->state, context);
    release(source->state);
    hdf5_leave();
    return error;
}
