// base/tensor_files.h: names for the .npy files of tensors that share a folder.
#pragma once

#include "base/arena.h"

// FOLDER/NAME.npy for each name, with each character outside A-Za-z0-9._- as '_'. Where two names would then share a
// file, or one is too long, letters of other scripts are kept and other bytes become %XX: "a/b" gives a%2Fb.npy. So
// only equal names get equal paths. The order of the names does not matter.
const char **paths_for_tensors(Arena *arena, const char *folder, const char *const *names, int count);
