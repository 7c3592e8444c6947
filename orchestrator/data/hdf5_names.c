// Which data set of an HDF5 file a stream means. One that cannot be opened is an error, and never gives way to another.
#include <string.h>

#include "orchestrator/data/hdf5_parts.h"

enum { MOST_LINKS = 100000 };
// NetCDF's prefix for a variable that shares its name with a dimension, and is not that dimension's coordinates.
#define RENAMED_VARIABLE "_nc4_non_coord_"

typedef struct Search {
    Arena arena;
    const char *path;
    hid_t file, access;
    Strings names;
    int links;
} Search;

// Says where a link leads, or NULL for a plain name.
static const char *link_target(Search *search, const char *name) {
    H5L_info_t link;
    if (H5Lget_info(search->file, name, &link, search->access) < 0 || link.type == H5L_TYPE_HARD) return NULL;
    char *value = arena_allocate(&search->arena, link.u.val_size + 1);
    if (H5Lget_val(search->file, name, value, link.u.val_size, search->access) < 0) return NULL;
    if (link.type == H5L_TYPE_SOFT) return arena_format(&search->arena, "\"%s\"", value);
    const char *file, *object;
    if (H5Lunpack_elink_val(value, link.u.val_size, NULL, &file, &object) < 0) return NULL;
    return arena_format(&search->arena, "\"%s\" in %s", object, file);
}

// Call it straight after the failure.
static Error *cannot_open(Search *search, const char *name) {
    Error *error = hdf5_error(arena_format(&search->arena, "%s: \"%s\"", search->path, name));
    const char *target = link_target(search, name);
    if (!target) return error;
    return error_first(error_input("%s; it is a link to %s, so see that this is in place", error->message, target),
                       error);
}

static bool holds_values(hid_t object) { return H5Iget_type(object) == H5I_DATASET && !hdf5_is_bare_dimension(object); }

// Opens each group on the way to the name, since only a link that is not there means absence.
static Error *look_up(Search *search, const char *name, bool *is_array) {
    *is_array = false;
    size_t length = 0;
    while (name[length]) {
        length += strspn(name + length, "/");
        length += strcspn(name + length, "/");
        const char *part = arena_format(&search->arena, "%.*s", (int)length, name);
        bool is_relative_dot = !strcmp(part, ".");
        htri_t exists = is_relative_dot ? 1 : H5Lexists(search->file, part, search->access);
        if (!exists) return NULL;
        hid_t object = exists > 0 ? H5Oopen(search->file, part, search->access) : H5I_INVALID_HID;
        if (object < 0) return cannot_open(search, part);
        bool is_group = H5Iget_type(object) == H5I_GROUP;
        *is_array = !name[length + strspn(name + length, "/")] && holds_values(object);
        H5Oclose(object);
        if (!is_group) break;
    }
    return NULL;
}

// Whatever might be the stream's array counts: a link that is broken or leads to another file too.
static herr_t list_link(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    Search *search = context;
    bool counts = true;
    hid_t object = H5Oopen(group, name, search->access);
    if (object >= 0) {
        if (link->type == H5L_TYPE_HARD)
            counts = holds_values(object);
        else if (link->type == H5L_TYPE_SOFT) // a second name for something that is listed anyway
            counts = false;
        H5Oclose(object);
    }
    if (counts) LIST_PUSH(&search->arena, search->names, arena_format(&search->arena, "%s", name));
    return ++search->links >= MOST_LINKS;
}

static const char *renamed_variable(Arena *arena, const char *name) {
    const char *slash = strrchr(name, '/'), *last = slash ? slash + 1 : name;
    return arena_format(arena, "%.*s" RENAMED_VARIABLE "%s", (int)(last - name), name, last);
}

static Error *choose(Search *search, const Source *source, const SourceContext *context, const char **name) {
    const StreamSpec *spec = context->spec;
    const char *wanted = spec->key ? spec->key : spec->name;
    const char *const spellings[] = {wanted, renamed_variable(&search->arena, wanted)};
    bool is_array;
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        *name = spellings[i];
        TRY(look_up(search, *name, &is_array));
        if (is_array) return NULL;
    }
    if (H5Lvisit(search->file, H5_INDEX_NAME, H5_ITER_INC, list_link, search) < 0) return hdf5_error(search->path);
    TRY(choose_array(source, context, &search->names, name));
    TRY(look_up(search, *name, &is_array));
    if (is_array) return NULL;
    return error_input("%s: \"%s\" is not an array; set `key` to the path of one, such as \"%s/NAME\"", search->path,
                       *name, *name);
}

Error *hdf5_choose_data_set(const Source *source, hid_t file, const SourceContext *context, const char **name) {
    Search search = {.path = source->path, .file = file, .access = hdf5_data_access()};
    const char *chosen = NULL;
    Error *error = choose(&search, source, context, &chosen);
    if (!error) *name = arena_format(context->arena, "%s", chosen);
    H5Pclose(search.access);
    arena_free(&search.arena);
    return error;
}
