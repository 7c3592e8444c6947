#include "base/tensor_files.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/table.h"

static const char plain_characters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";

static bool continues_character(unsigned char byte) { return (byte & 0xC0) == 0x80; } // 10xxxxxx in UTF-8

static const char *plain_file_name(Arena *arena, const char *name) {
    char *plain = arena_allocate(arena, strlen(name) + 1), *next = plain;
    for (const char *c = name; *c; c++)
        if (!continues_character((unsigned char)*c)) *next++ = (char)(strchr(plain_characters, *c) ? *c : '_');
    return arena_format(arena, "%s.npy", plain);
}

// The bytes of the character at `text`, if a file's name may hold it as it is; otherwise 0.
static int harmless_length(const unsigned char *text) {
    enum { LAST_CONTROL = 0x9F, FIRST_INVISIBLE = 0x2000, LAST_INVISIBLE = 0x206F };
    static const uint32_t smallest[] = {[2] = LAST_CONTROL + 1, [3] = 0x800, [4] = 0x10000};
    if (strchr(plain_characters, text[0])) return 1;
    if (text[0] < 0xC0 || text[0] > 0xF4) return 0;
    // In UTF-8 the first byte gives the length and the top bits, and each of the others six more bits.
    int length = text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    uint32_t code = text[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if (!continues_character(text[i])) return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool is_character = code >= smallest[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
    bool is_invisible = code >= FIRST_INVISIBLE && code <= LAST_INVISIBLE; // spaces, line ends, changes of direction
    return is_character && !is_invisible ? length : 0;
}

// A long name is cut, and ends with "~" and a hash of the whole.
static const char *escaped_file_name(Arena *arena, const char *name) {
    enum { LONGEST = NAME_MAX - sizeof "%XX~0123456789abcdef.npy.part" };
    Text text = {0};
    const char *rest = name;
    while (*rest && text.length < LONGEST) {
        int length = harmless_length((const unsigned char *)rest);
        if (length)
            text_add(&text, "%.*s", length, rest);
        else
            text_add(&text, "%%%02X", (unsigned char)*rest);
        rest += length ? length : 1;
    }
    if (*rest) text_add(&text, "~%016" PRIx64, XXH3_64bits(name, strlen(name)));
    text_add(&text, ".npy");
    return arena_take_text(arena, &text);
}

const char **paths_for_tensors(Arena *arena, const char *folder, const char *const *names, int count) {
    const char **files = ARENA_NEW(arena, const char *, count), **paths = ARENA_NEW(arena, const char *, count);
    Table first_names = {0}, contested = {0}; // both by file
    for (int i = 0; i < count; i++) {
        files[i] = plain_file_name(arena, names[i]);
        const char *first = table_get(&first_names, files[i]);
        if (!first) table_put(arena, &first_names, files[i], (void *)names[i]);
        if (first && strcmp(first, names[i]) != 0) table_put(arena, &contested, files[i], (void *)names[i]);
    }
    for (int i = 0; i < count; i++) {
        bool is_usable = !table_get(&contested, files[i]) && strlen(files[i]) <= NAME_MAX;
        paths[i] = path_join(arena, folder, is_usable ? files[i] : escaped_file_name(arena, names[i]));
    }
    return paths;
}
