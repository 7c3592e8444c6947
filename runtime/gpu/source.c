#include "runtime/gpu/source.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/table.h"

static void add_default(Text *text, const char *name, int value) {
    text_add(text, "#ifndef %s\n#define %s %d\n#endif\n", name, name, value);
}

void source_outline(const Dispatch *dispatch, bool is_guarded, Text *outline) {
    text_add(outline, "#include \"runtime/gpu/kernels/dialect.cl\"\n#include \"runtime/gpu/kernels/common.cl\"\n");
    text_add(outline, "%s#include \"runtime/gpu/kernels/%s\"\n%s", dispatch->before ? dispatch->before : "",
             dispatch->file, dispatch->after ? dispatch->after : "");
    add_default(outline, "SHARED_FLOATS", 4);
    add_default(outline, "GROUPS_AT_ONCE", 1);

    int count = dispatch->operand_count;
    text_add(outline, "ENTRY " ENTRY_NAME "(const %s arguments, int node", dispatch->arguments_type);
    for (int i = 0; i < count + (is_guarded ? 1 : 0); i++) text_add(outline, ", OPERAND_PARAMETER(%d)", i);
    text_add(outline, ") {\n    GROUP_MEMORY float4 shared[SHARED_FLOATS / 4];\n");
    if (is_guarded)
        text_add(outline, "    GLOBAL const uint8_t *guard = OPERAND(%d);\n    if (!*guard) return;\n", count);
    text_add(outline, "    %s(arguments, (LOCAL float *)shared", dispatch->function);
    for (int i = 0; i < count; i++)
        text_add(outline,
                 dispatch->operands[i].index == OPERAND_FAULTS ? ", faults_of(OPERAND(%d), node)" : ", OPERAND(%d)", i);
    text_add(outline, ");\n}\n");
}

static const EmbeddedFile *find_file(const char *path) {
    const EmbeddedFile *file = embedded_files;
    while (file->path && strcmp(file->path, path) != 0) file++;
    assert(file->path && "cmake/gpu.cmake embeds no such file");
    return file;
}

static bool starts_with(const char *line, const char *start) { return !strncmp(line, start, strlen(start)); }

// A file comes in once. The system's headers are left out, since dialect.cl stands in for them.
static void expand(const char *path, const char *text, Arena *arena, Table *seen, Text *source) {
    text_add(source, "#line 1 \"%s\"\n", path);
    for (int line = 1; *text; line++) {
        int length = (int)strcspn(text, "\n");
        char included[256];
        if (starts_with(text, "#include \"") && sscanf(text, "#include \"%255[^\"]", included) == 1) {
            const EmbeddedFile *file = find_file(included);
            if (!table_get(seen, file->path)) {
                table_put(arena, seen, file->path, (void *)file);
                expand(file->path, (const char *)file->text, arena, seen, source);
            }
            text_add(source, "#line %d \"%s\"\n", line + 1, path);
        } else {
            bool is_for_host = starts_with(text, "#include <") || starts_with(text, "#pragma once");
            text_add(source, "%.*s\n", is_for_host ? 0 : length, text);
        }
        text += text[length] ? length + 1 : length;
    }
}

void source_expand(const char *outline, Text *source) {
    Arena arena = {0};
    expand("entry", outline, &arena, &(Table){0}, source);
    arena_free(&arena);
}
