#include "base/paths.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static int compare_paths(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

// A wildcard may well meet a folder that is closed to the user, such as lost+found. A failing disk hides files.
static int stops_the_search(const char *folder, int reason) {
    (void)folder;
    return reason != ENOENT && reason != ENOTDIR && reason != EACCES;
}

Error *paths_matching(Arena *arena, const char *pattern, Strings *paths) {
    if (file_exists(pattern) || !strpbrk(pattern, "*?[")) {
        LIST_PUSH(arena, *paths, pattern);
        return NULL;
    }
    glob_t matches = {0};
    Error *error = NULL;
    int outcome = glob(pattern, GLOB_NOSORT, stops_the_search, &matches); // its own order would follow the locale
    if (outcome == GLOB_NOMATCH) {
        error = error_input("no file matches %s", pattern);
    } else if (outcome) {
        error = error_failure("cannot list the files that match %s: %s", pattern, strerror(errno));
    } else {
        qsort(matches.gl_pathv, matches.gl_pathc, sizeof *matches.gl_pathv, compare_paths);
        for (size_t i = 0; i < matches.gl_pathc; i++)
            LIST_PUSH(arena, *paths, arena_format(arena, "%s", matches.gl_pathv[i]));
    }
    globfree(&matches);
    return error;
}

bool path_leaves_folder(const char *relative) {
    int depth = relative[0] == '/' ? -1 : 0;
    for (const char *part = relative; *part && depth >= 0; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", length))
            depth--;
        else if (length != 1 || part[0] != '.')
            depth++;
        part += length;
    }
    return depth < 0;
}

static bool lies_under(const char *real_path, const char *folder) {
    char real_folder[PATH_MAX];
    if (!realpath(folder, real_folder)) return false;
    size_t length = strlen(real_folder);
    return length == 1 || (!strncmp(real_path, real_folder, length) && real_path[length] == '/');
}

bool path_links_outside(Arena *arena, const char *path, const char *owner) {
    char real_path[PATH_MAX], real_owner[PATH_MAX];
    if (!realpath(path, real_path) || !realpath(owner, real_owner)) return true;
    return !lies_under(real_path, path_folder(arena, owner)) && !lies_under(real_path, path_folder(arena, real_owner));
}
