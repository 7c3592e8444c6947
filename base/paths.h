// base/paths.h: paths that come from a pattern, or from inside another file.
#pragma once

#include <stdbool.h>

#include "base/arena.h"

// Adds the files that a pattern of glob(3) matches, in bytewise order. A path that exists, or that has no wildcard,
// stands for itself. A pattern that matches nothing is bad input.
Error *paths_matching(Arena *arena, const char *pattern, Strings *paths);

// A file such as a model may name others beside it. These two keep a stranger's file from reading the user's own.

// Whether the path is absolute, or climbs with ".." out of the folder that it starts from.
bool path_leaves_folder(const char *relative);
// Whether the existing `path` is a link to outside the folder of `owner`, the file that names it. It may lead to where
// the owner really is, since Hugging Face's cache links all of a model's files into one folder of blobs.
bool path_links_outside(Arena *arena, const char *path, const char *owner);
