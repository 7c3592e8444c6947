// Which array of a Zarr store a stream means.
#include <string.h>

#include "base/folder.h"
#include "base/paths.h"
#include "orchestrator/data/zarr_parts.h"

enum { MOST_ENTRIES = 100000, DEEPEST_GROUP = 16 }; // links may form a ring

typedef struct Search {
    Arena arena;
    const char *store;
    Strings names;
    int entries;
} Search;

static Error *read_node_type(ZarrNode *node) {
    json_t *metadata;
    TRY(zarr_load_json(node->metadata, &metadata));
    const char *type = zarr_json_text(json_object_get(metadata, "node_type"));
    node->is_array = !strcmp(type, "array");
    bool is_known = node->is_array || !strcmp(type, "group");
    json_decref(metadata);
    return is_known ? NULL : error_input("%s: node_type must be \"array\" or \"group\"", node->metadata);
}

// The name "" is the store itself.
static Error *look_up(Search *search, const char *name, ZarrNode *node) {
    static const ZarrNode kinds[] = {{.metadata = "zarr.json", .version = 3},
                                     {.metadata = ".zarray", .version = 2, .is_array = true},
                                     {.metadata = ".zgroup", .version = 2}};
    const char *folder = *name ? path_join(&search->arena, search->store, name) : search->store;
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        *node = kinds[i];
        node->name = name;
        node->folder = folder;
        node->metadata = path_join(&search->arena, folder, kinds[i].metadata);
        bool exists;
        TRY(path_look_up(node->metadata, &exists));
        if (exists) return node->version == 3 ? read_node_type(node) : NULL;
    }
    *node = (ZarrNode){0};
    return NULL;
}

static Error *list_arrays(Search *search, const ZarrNode *group, int depth) {
    Strings entries;
    TRY(folder_list(&search->arena, group->folder, &entries));
    for (int i = 0; i < entries.count; i++) {
        if (++search->entries > MOST_ENTRIES) break;
        const char *name = depth ? path_join(&search->arena, group->name, entries.items[i]) : entries.items[i];
        ZarrNode node;
        TRY(look_up(search, name, &node));
        if (node.is_array)
            LIST_PUSH(&search->arena, search->names, name);
        else if (node.version && depth < DEEPEST_GROUP)
            TRY(list_arrays(search, &node, depth + 1));
    }
    return NULL;
}

static Error *choose(Search *search, const Source *source, const SourceContext *context, ZarrNode *array) {
    const StreamSpec *spec = context->spec;
    const char *wanted = spec->key ? spec->key : spec->name;
    wanted += strspn(wanted, "/");
    ZarrNode root;
    TRY(look_up(search, "", &root));
    if (!root.version)
        return error_input("%s is a folder, not a file, and lacks the zarr.json, .zgroup or .zarray of a Zarr store; "
                           "name its files with a pattern, or for a folder of images give `image`",
                           source->path);
    if (root.is_array) {
        if (spec->key && *wanted)
            return error_input("%s is one array, not a group that could hold \"%s\"; remove `key`, or name the group's "
                               "folder",
                               source->path, wanted);
        *array = root;
        array->name = "/";
        return NULL;
    }
    if (!path_leaves_folder(wanted)) {
        TRY(look_up(search, wanted, array));
        if (array->is_array) return NULL;
    }
    TRY(list_arrays(search, &root, 0));
    TRY(choose_array(source, context, &search->names, &wanted));
    TRY(look_up(search, wanted, array));
    return array->is_array ? NULL : error_input("%s: \"%s\" is no longer there", source->path, wanted);
}

Error *zarr_choose_array(const Source *source, const SourceContext *context, ZarrNode *array) {
    Search search = {.store = source->path};
    Error *error = choose(&search, source, context, array);
    if (!error) {
        array->name = arena_format(context->arena, "%s", array->name);
        array->folder = arena_format(context->arena, "%s", array->folder);
        array->metadata = arena_format(context->arena, "%s", array->metadata);
    }
    arena_free(&search.arena);
    return error;
}
