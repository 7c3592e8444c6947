// runtime/gpu/source.h: the whole text of a dispatch's program, which is CUDA C and OpenCL C at once.
#pragma once

#include "runtime/gpu/dispatch.h"

// The one function of a program that the host calls. Its parameters are the dispatch's arguments, an int32 that names
// the node in a fault, the operands, and then the guard if there is one.
#define ENTRY_NAME "entry"

// All of the source that is particular to the dispatch, with #include lines for the rest.
void source_outline(const Dispatch *dispatch, bool is_guarded, Text *outline);
// The same with the included files in place, since they are not on the disk where it is compiled.
void source_expand(const char *outline, Text *source);

// The files that a program may include, by their paths from the root. The build makes this list, which ends with {0}.
typedef struct EmbeddedFile {
    const char *path;
    const unsigned char *text;
} EmbeddedFile;
extern const EmbeddedFile embedded_files[];
