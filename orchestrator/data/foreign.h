// orchestrator/data/foreign.h: formats that people bring and tutti cannot read, so that each is called by its name.
#pragma once

#include "orchestrator/data/formats.h"

// What the file is and what to do about it, worded to follow its path; or NULL. With `may_be_any_bytes`, as raw tokens
// are, a short magic number counts only if the file's extension agrees.
const char *foreign_format(const FileStart *start, bool may_be_any_bytes);
