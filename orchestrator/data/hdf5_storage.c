// Whether an HDF5 data set's values are all there: in its own file, in raw files, or in the sources of a virtual one.
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "orchestrator/data/hdf5_parts.h"

typedef struct Inspection {
    Arena arena;
    Source *source;
    const SourceContext *context;
    Table seen; // the sources of virtual data sets, which may repeat or form a ring
} Inspection;

typedef struct DataSet {
    hid_t data, space, layout;
    const char *path;  // of its file
    const char *title; // for messages
} DataSet;

static Error *inspect(Inspection *inspection, hid_t data, const char *name);

static Error *stamp(const Inspection *inspection, const char *path) {
    const SourceContext *context = inspection->context;
    return stamps_add(&inspection->source->stamps, context->arena, path, &context->allowance->hashes);
}

static void warn_of_gaps(const Inspection *inspection, const DataSet *set, int64_t written, int64_t all,
                         const char *parts) {
    if (written >= all) return;
    source_warn(inspection->context, WARNING_UNWRITTEN_DATA,
                "%s: %" PRId64 " of its %" PRId64 " %s were never written, and read as the fill value, which is "
                "usually 0; finish writing it, or cut it to the rows that it has",
                set->title, all - written, all, parts);
}

static Error *inspect_chunks(const Inspection *inspection, const DataSet *set) {
    hsize_t dims[H5S_MAX_RANK], chunk[H5S_MAX_RANK], written = 0;
    int rank = H5Sget_simple_extent_dims(set->space, dims, NULL);
    if (H5Pget_chunk(set->layout, H5S_MAX_RANK, chunk) < 0 || H5Dget_num_chunks(set->data, set->space, &written) < 0)
        return hdf5_error(set->title);
    hsize_t all = 1;
    for (int i = 0; i < rank; i++) all *= (dims[i] + chunk[i] - 1) / chunk[i];
    warn_of_gaps(inspection, set, (int64_t)written, (int64_t)all, "chunks");
    return NULL;
}

// Where the library puts an environment variable's folder before a name, ${ORIGIN} is the folder of the data set's
// file.
static const char *in_prefix(Arena *arena, const DataSet *set, const char *prefix, const char *name) {
    static const char origin[] = "${ORIGIN}";
    if (!strncmp(prefix, origin, strlen(origin)))
        prefix = arena_format(arena, "%s/%s", path_folder(arena, set->path), prefix + strlen(origin));
    return path_join(arena, prefix, name);
}

// The library reads zeros past the end of a raw file.
static Error *inspect_raw_files(Inspection *inspection, const DataSet *set) {
    hid_t type = H5Dget_type(set->data);
    hsize_t left = (hsize_t)H5Sget_simple_extent_npoints(set->space) * H5Tget_size(type);
    H5Tclose(type);
    const char *prefix = getenv("HDF5_EXTFILE_PREFIX");
    for (int i = 0; i < H5Pget_external_count(set->layout) && left; i++) {
        char name[PATH_MAX + 1] = "";
#if H5_VERSION_GE(2, 0, 0)
        HDoff_t offset;
#else
        off_t offset;
#endif
        hsize_t room;
        if (H5Pget_external(set->layout, (unsigned)i, PATH_MAX, name, &offset, &room) < 0)
            return hdf5_error(set->title);
        const char *path = prefix && *prefix ? in_prefix(&inspection->arena, set, prefix, name) : name;
        hsize_t used = room < left ? room : left;
        left -= used;
        InputFile file;
        char last;
        Error *error = input_open(&file, path);
        if (!error && used) error = input_read(&file, offset + (int64_t)used - 1, 1, &last);
        input_close(&file);
        TRY(error_wrap(error, "%s keeps its values in other files", set->title));
        TRY(stamp(inspection, path));
    }
    return NULL;
}

static Error *inspect_contiguous(Inspection *inspection, const DataSet *set) {
    if (H5Pget_external_count(set->layout) > 0) return inspect_raw_files(inspection, set);
    H5D_space_status_t status;
    if (H5Dget_space_status(set->data, &status) < 0) return hdf5_error(set->title);
    if (status == H5D_SPACE_STATUS_NOT_ALLOCATED)
        warn_of_gaps(inspection, set, 0, H5Sget_simple_extent_npoints(set->space), "values");
    return NULL;
}

// In the order in which the library looks. NULL where it would find nothing.
static const char *find_source_file(Arena *arena, const DataSet *set, const char *name) {
    if (!strcmp(name, ".")) return set->path;
    if (name[0] == '/' && file_exists(name)) return name;
    if (name[0] == '/') name = strrchr(name, '/') + 1;
    Strings places = {0};
    const char *prefixes = getenv("HDF5_VDS_PREFIX");
    char *rest = prefixes ? arena_format(arena, "%s", prefixes) : NULL;
    while (rest) LIST_PUSH(arena, places, in_prefix(arena, set, strsep(&rest, ":"), name));
    LIST_PUSH(arena, places, path_join(arena, path_folder(arena, set->path), name));
    LIST_PUSH(arena, places, name);
    char resolved[PATH_MAX];
    if (realpath(set->path, resolved)) LIST_PUSH(arena, places, path_join(arena, path_folder(arena, resolved), name));
    for (int i = 0; i < places.count; i++)
        if (file_exists(places.items[i])) return places.items[i];
    return NULL;
}

typedef ssize_t GetName(hid_t layout, size_t mapping, char *name, size_t bytes);

// A name writes % as %%. NULL for one with %b, which stands for as many numbered sources as there are.
static const char *source_name(Arena *arena, GetName *get, const DataSet *set, size_t mapping) {
    size_t bytes = (size_t)max64(get(set->layout, mapping, NULL, 0), 0) + 1;
    char *name = arena_allocate(arena, bytes), *next = name;
    get(set->layout, mapping, name, bytes);
    for (const char *c = name; *c; c++) {
        if (c[0] == '%' && c[1] == 'b') return NULL;
        if (c[0] == '%' && c[1] == '%') c++;
        *next++ = *c;
    }
    *next = '\0';
    return name;
}

// As the library will: some versions lock a source even where the virtual data set's own file has no lock.
static Error *open_source_file(const DataSet *set, const char *path, hid_t *file) {
    hid_t parent = H5Iget_file_id(set->data), access = H5Fget_access_plist(parent);
    unsigned intent = H5F_ACC_RDONLY;
    H5Fget_intent(parent, &intent);
    *file = H5Fopen(path, intent & H5F_ACC_SWMR_READ, access);
    Error *error = *file < 0 ? hdf5_error(path) : NULL;
    H5Pclose(access);
    H5Fclose(parent);
    return error;
}

static Error *inspect_source(Inspection *inspection, const DataSet *set, const char *path, const char *name,
                             int64_t mapped) {
    hid_t file;
    TRY(open_source_file(set, path, &file));
    hid_t access = hdf5_data_access(), data = H5Dopen2(file, name, access);
    Error *error = data < 0 ? hdf5_error(arena_format(&inspection->arena, "%s: \"%s\"", path, name)) : NULL;
    if (!error) {
        hid_t space = H5Dget_space(data);
        int64_t held = H5Sget_simple_extent_npoints(space);
        H5Sclose(space);
        if (held < mapped)
            error = error_input("%s: \"%s\" has only %" PRId64 " of the %" PRId64 " values that are taken from it",
                                path, name, held, mapped);
        if (!error) error = inspect(inspection, data, name);
        H5Dclose(data);
    }
    H5Pclose(access);
    H5Fclose(file);
    return error;
}

// `mapped` is how many values the mapping gives, or negative where it has no end.
static Error *inspect_mapping(Inspection *inspection, const DataSet *set, size_t mapping, int64_t mapped) {
    Arena *arena = &inspection->arena;
    const char *file = source_name(arena, H5Pget_virtual_filename, set, mapping);
    const char *name = source_name(arena, H5Pget_virtual_dsetname, set, mapping);
    if (!file || !name) return NULL;
    const char *path = find_source_file(arena, set, file);
    if (!path)
        return error_input("%s is missing; put it beside %s, or name its folder in HDF5_VDS_PREFIX", file, set->path);
    char *key = arena_format(arena, "%s\n%s", path, name);
    if (table_get(&inspection->seen, key)) return NULL;
    table_put(arena, &inspection->seen, key, key);
    return inspect_source(inspection, set, path, name, mapped);
}

static Error *inspect_virtual(Inspection *inspection, const DataSet *set) {
    size_t mappings;
    if (H5Pget_virtual_count(set->layout, &mappings) < 0) return hdf5_error(set->title);
    int64_t covered = 0;
    bool has_end = true;
    for (size_t i = 0; i < mappings; i++) {
        hid_t part = H5Pget_virtual_vspace(set->layout, i);
        int64_t mapped = H5Sget_select_npoints(part);
        H5Sclose(part);
        has_end &= mapped >= 0;
        covered += mapped;
        TRY(error_wrap(inspect_mapping(inspection, set, i, mapped), "%s is virtual", set->title));
    }
    if (has_end) warn_of_gaps(inspection, set, covered, H5Sget_simple_extent_npoints(set->space), "values");
    return NULL;
}

static Error *inspect_layout(Inspection *inspection, const DataSet *set) {
    if (set->space < 0 || set->layout < 0) return hdf5_error(set->title);
    TRY(stamp(inspection, set->path));
    switch (H5Pget_layout(set->layout)) {
    case H5D_CONTIGUOUS: return inspect_contiguous(inspection, set);
    case H5D_CHUNKED: return inspect_chunks(inspection, set);
    case H5D_VIRTUAL: return inspect_virtual(inspection, set);
    default: return NULL; // a compact one lies in its own header
    }
}

static Error *inspect(Inspection *inspection, hid_t data, const char *name) {
    DataSet set = {.data = data, .path = hdf5_holder(&inspection->arena, data)};
    set.title = arena_format(&inspection->arena, "%s: \"%s\"", set.path, name);
    set.space = H5Dget_space(data);
    set.layout = H5Dget_create_plist(data);
    Error *error = inspect_layout(inspection, &set);
    H5Pclose(set.layout);
    H5Sclose(set.space);
    return error;
}

Error *hdf5_check_storage(Source *source, hid_t data, const char *name, const SourceContext *context) {
    Inspection inspection = {.source = source, .context = context};
    Error *error = inspect(&inspection, data, name);
    arena_free(&inspection.arena);
    return error;
}
