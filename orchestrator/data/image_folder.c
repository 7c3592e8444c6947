#include "orchestrator/data/image_folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/folder.h"
#include "base/paths.h"
#include "orchestrator/data/formats.h"

// What desktops, archivers and file servers leave behind.
static bool is_stray(const char *name) {
    static const char *const strays[] = {"__MACOSX",   "@eaDir",      "$RECYCLE.BIN", "System Volume Information",
                                         "lost+found", "__pycache__", "#recycle"};
    for (int i = 0; i < COUNT_OF(strays); i++)
        if (!strcmp(name, strays[i])) return true;
    return name[0] == '.';
}

static bool has_any_extension(const char *name, const char *const *extensions) {
    while (*extensions && !has_extension(name, *extensions)) extensions++;
    return *extensions != NULL;
}

static bool is_image(const char *name) {
    static const char *const extensions[] = {".jpg", ".jpeg", ".png", ".jpe", ".jfif", NULL};
    return has_any_extension(name, extensions);
}

static bool is_foreign_image(const char *name) {
    static const char *const extensions[] = {".bmp",  ".gif", ".webp", ".tif", ".tiff", ".heic", ".heif",
                                             ".avif", ".jxl", ".jp2",  ".ppm", ".pgm",  ".dcm",  NULL};
    return has_any_extension(name, extensions);
}

// A listing mostly tells the kind, which spares a look at each of a million files. A link counts as what it leads to,
// but one that is named like an image is left for the decoder to follow.
static Error *is_folder(DIR *listing, const char *path, const struct dirent *entry, bool *result) {
    *result = entry->d_type == DT_DIR;
    if ((entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) || is_image(entry->d_name)) return NULL;
    struct stat status;
    if (fstatat(dirfd(listing), entry->d_name, &status, 0))
        return error_wrap(input_error(entry->d_name), "in %s", path);
    *result = S_ISDIR(status.st_mode);
    return NULL;
}

// Each name starts with the prefix.
typedef struct Entries {
    const char *prefix;
    Strings *folders, *images, *skipped;
} Entries;

static Error *sort_out(Arena *arena, DIR *listing, const char *path, Entries entries) {
    for (;;) {
        errno = 0; // the only way to tell the end from a failure
        const struct dirent *entry = readdir(listing);
        if (!entry) return errno ? file_read_error(path) : NULL;
        const char *name = entry->d_name;
        if (is_stray(name)) continue;
        bool is_subfolder;
        TRY(is_folder(listing, path, entry, &is_subfolder));
        Strings *list = is_subfolder ? entries.folders : is_image(name) ? entries.images : entries.skipped;
        if (list != entries.skipped || is_foreign_image(name))
            LIST_PUSH(arena, *list, arena_format(arena, "%s%s", entries.prefix, name));
    }
}

static Error *read_entries(Arena *arena, const char *path, Entries entries) {
    DIR *listing = opendir(path);
    if (!listing && errno == ENOTDIR)
        return error_input("%s is a file, but `image` needs a folder, with a subfolder for each class", path);
    if (!listing) return input_error(path);
    Error *error = sort_out(arena, listing, path, entries);
    closedir(listing);
    return error;
}

static int bytewise(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static void sort_from(Strings *names, int first) {
    if (names->count > first) qsort(names->items + first, (size_t)(names->count - first), sizeof(char *), bytewise);
}

static Error *gather(Arena *arena, ImageFolder *folder, const char *subfolder, int depth) {
    enum { DEEPEST = 16 };
    const char *path = path_join(arena, folder->path, subfolder);
    if (depth > DEEPEST)
        return error_input("%s lies more than %d folders deep; does a link lead in a circle?", path, DEEPEST);
    Strings inner = {0};
    TRY(read_entries(arena, path,
                     (Entries){arena_format(arena, "%s/", subfolder), &inner, &folder->images, &folder->skipped}));
    for (int i = 0; i < inner.count; i++) TRY(gather(arena, folder, inner.items[i], depth + 1));
    return NULL;
}

static Error *list_top(Arena *arena, const char *pattern, ImageFolder *folder, Strings *loose) {
    Strings paths = {0};
    TRY(paths_matching(arena, pattern, &paths));
    if (paths.count > 1)
        return error_input("%s matches %d paths, but `image` needs the one folder that holds them", pattern,
                           paths.count);
    *folder = (ImageFolder){.path = paths.items[0]};
    TRY(read_entries(arena, folder->path, (Entries){"", &folder->classes, loose, &folder->skipped}));
    sort_from(&folder->classes, 0);
    return NULL;
}

Error *image_folder_classes(Arena *arena, const char *pattern, Strings *classes) {
    ImageFolder folder = {0};
    TRY(list_top(arena, pattern, &folder, &(Strings){0}));
    *classes = folder.classes;
    return NULL;
}

Error *image_folder_list(Arena *arena, const char *pattern, ImageFolder *folder) {
    Strings loose = {0};
    TRY(list_top(arena, pattern, folder, &loose));
    folder->firsts = ARENA_NEW(arena, int64_t, folder->classes.count + 1);
    for (int i = 0; i < folder->classes.count; i++) {
        TRY(gather(arena, folder, folder->classes.items[i], 1));
        sort_from(&folder->images, (int)folder->firsts[i]);
        folder->firsts[i + 1] = folder->images.count;
    }
    if (folder->images.count) {
        for (int i = 0; i < loose.count; i++) LIST_PUSH(arena, folder->skipped, loose.items[i]);
    } else {
        folder->classes.count = 0;
        folder->images = loose;
        sort_from(&folder->images, 0);
    }
    sort_from(&folder->skipped, 0);
    if (folder->images.count) return NULL;
    if (!folder->skipped.count) return error_input("%s holds no JPEG or PNG files", folder->path);
    return error_input("%s holds no JPEG or PNG files; convert its other images, such as %s", folder->path,
                       folder->skipped.items[0]);
}
