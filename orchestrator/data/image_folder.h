// orchestrator/data/image_folder.h: which images and classes a folder holds, going by names alone.
#pragma once

#include "base/arena.h"

typedef struct ImageFolder {
    const char *path;
    Strings classes; // its subfolders, in bytewise order; none where they hold no images
    int64_t *firsts; // by class, and one more for the end: the class's first image
    Strings images;  // relative to `path`: by class, and within one in bytewise order
    Strings skipped; // what looks like images but is not read: those of other formats, and those beside the classes
} ImageFolder;

// `pattern` is a stream's `train` or `eval`, and must match one folder, which must hold an image.
Error *image_folder_list(Arena *arena, const char *pattern, ImageFolder *folder);
// Only the subfolders, which is quick.
Error *image_folder_classes(Arena *arena, const char *pattern, Strings *classes);
