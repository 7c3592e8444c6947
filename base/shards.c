// An index is JSON whose "weight_map" gives each tensor's shard, as a path from the index's folder.
#include "base/shards.h"

#include <errno.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/table.h"

typedef struct Reader {
    Arena *arena;
    Shards *shards;
    Table read_paths; // a set
    Table tensors;    // by name
} Reader;

static Error *read_shard(Reader *reader, const char *path) {
    if (table_get(&reader->read_paths, path)) return NULL;
    table_put(reader->arena, &reader->read_paths, path, reader);
    LIST_PUSH(reader->arena, reader->shards->paths, path);
    NamedTensors tensors;
    TRY(safetensors_list(reader->arena, path, &tensors));
    for (int i = 0; i < tensors.count; i++) {
        NamedTensor *tensor = &tensors.items[i];
        const NamedTensor *earlier = table_get(&reader->tensors, tensor->name);
        if (earlier)
            return error_input("the tensor \"%s\" is in both %s and %s; name only the shards of one set of weights",
                               tensor->name, earlier->tensor.path, path);
        table_put(reader->arena, &reader->tensors, tensor->name, tensor);
        LIST_PUSH(reader->arena, reader->shards->tensors, *tensor);
    }
    return NULL;
}

static Error *read_shard_of_index(Reader *reader, const char *index, const char *path) {
    if (table_get(&reader->read_paths, path)) return NULL;
    InputFile file;
    TRY(error_wrap(input_open(&file, path), "cannot open one of its shards"));
    input_close(&file);
    if (path_links_outside(reader->arena, path, index))
        return error_input("its shard %s is a link to outside its folder; put the file itself there, or name the "
                           "shards by a pattern",
                           path);
    return read_shard(reader, path);
}

static Error *follow_entry(Reader *reader, const char *index, const char *name, const char *shard) {
    if (!shard || !shard[0]) return error_input("the index is damaged: it gives no file for \"%s\"", name);
    if (path_leaves_folder(shard))
        return error_input("it puts \"%s\" in %s, which is outside its folder; keep the shards beside the index", name,
                           shard);
    const char *path = path_join(reader->arena, path_folder(reader->arena, index), shard);
    TRY(read_shard_of_index(reader, index, path));
    const NamedTensor *found = table_get(&reader->tensors, name);
    if (found && !strcmp(found->tensor.path, path)) return NULL;
    return error_input("it puts \"%s\" in %s, which lacks it; the index and the shards must be saved together", name,
                       path);
}

static Error *follow_index(Reader *reader, const char *index, json_t *weight_map) {
    if (!json_object_size(weight_map))
        return error_input("the index is damaged: it has no \"weight_map\" from tensors to their files");
    const char *name;
    json_t *shard;
    json_object_foreach(weight_map, name, shard) TRY(follow_entry(reader, index, name, json_string_value(shard)));
    return NULL;
}

static Error *load_index(const InputFile *file, json_t **root) {
    Pages text;
    json_error_t fault;
    TRY(pages_reserve(&text, (size_t)file->size + 1));
    Error *error = input_read(file, 0, file->size, text.data);
    if (!error) *root = json_loadb(text.data, (size_t)file->size, JSON_REJECT_DUPLICATES, &fault);
    if (!error && !*root)
        error = error_input("%s: the index is damaged: line %d: %s; copy or download it again", file->path, fault.line,
                            fault.text);
    pages_release(&text);
    return error;
}

static Error *read_index(Reader *reader, const char *index) {
    InputFile file;
    json_t *root = NULL;
    TRY(input_open(&file, index));
    Error *error = load_index(&file, &root);
    input_close(&file);
    if (!error) error = error_wrap(follow_index(reader, index, json_object_get(root, "weight_map")), "%s", index);
    json_decref(root);
    return error;
}

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

// A pattern cannot tell that a file is missing, but a name like model-00001-of-00003.safetensors can.
static Error *check_series(Arena *arena, const char *path) {
    if (fnmatch("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".safetensors", path, 0)) return NULL;
    const char *number = path + strlen(path) - strlen("00001-of-00003.safetensors");
    const char *ending = strchr(number, '-');
    long total = strtol(ending + strlen("-of-"), NULL, 10);
    const char *stem = arena_format(arena, "%.*s", (int)(number - path), path);
    bool counts_from_zero = file_exists(arena_format(arena, "%s00000%s", stem, ending));
    long last = counts_from_zero ? total - 1 : total;
    for (long i = 1; i <= last; i++) {
        const char *shard = arena_format(arena, "%s%05ld%s", stem, i, ending);
        if (access(shard, F_OK)) return error_wrap(input_error(shard), "cannot open one of the shards");
    }
    return NULL;
}

Error *shards_open(Arena *arena, const char *source, Shards *shards) {
    Reader reader = {.arena = arena, .shards = shards};
    Strings paths = {0};
    *shards = (Shards){0};
    TRY(paths_matching(arena, source, &paths));
    for (int i = 0; i < paths.count; i++) {
        bool is_index = !fnmatch("*index.json", paths.items[i], 0);
        TRY(is_index ? read_index(&reader, paths.items[i]) : read_shard(&reader, paths.items[i]));
    }
    bool is_pattern = strcmp(paths.items[0], source) != 0;
    return is_pattern ? check_series(arena, paths.items[0]) : NULL;
}
