#include "orchestrator/job/literal.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "orchestrator/job/values.h"

void literal_add_string(Text *text, const char *string) {
    text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (iscntrl(*c))
            text_add(text, "\\x%02X", *c);
        else
            text_add(text, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    }
    text_add(text, "\"");
}

void literal_add_number(Text *text, double number) {
    NumberText digits = number_text(number);
    bool looks_whole = !digits.chars[strspn(digits.chars, "-0123456789")];
    text_add(text, "%s%s", digits.chars, looks_whole ? ".0" : "");
}

static void add_integer(Text *text, int64_t integer) {
    text_add(text, "%" PRId64 "%s", integer, integer < INT32_MIN || integer > INT32_MAX ? "L" : "");
}

static void add_path(Text *text, const Key *key, const char *path, const char *folder) {
    Arena arena = {0};
    literal_add_string(text, value_path_from(&arena, key, folder, path));
    arena_free(&arena);
}

static void add_strings(Text *text, const Strings *strings) {
    for (int i = 0; i < strings->count; i++) {
        text_add(text, "%s", i ? ", " : "[");
        literal_add_string(text, strings->items[i]);
    }
    text_add(text, "]");
}

static void add_numbers(Text *text, const Numbers *numbers) {
    bool is_list = numbers->count > 1;
    for (int i = 0; i < numbers->count; i++) {
        if (is_list) text_add(text, "%s", i ? ", " : "[");
        literal_add_number(text, numbers->items[i]);
    }
    if (is_list) text_add(text, "]");
}

static void add_arrays(Text *text, const StreamSpec *stream) {
    if (stream->stacks_keys)
        add_strings(text, &stream->keys);
    else
        literal_add_string(text, stream->key);
}

static void add_missing(Text *text, const StreamSpec *stream) {
    if (stream->missing == MISSING_SKIP)
        literal_add_string(text, "skip");
    else
        literal_add_number(text, stream->missing_number);
}

static void add_fill(Text *text, const StreamSpec *stream) {
    if (stream->fill == FILL_NUMBER)
        literal_add_number(text, stream->fill_number);
    else
        literal_add_string(text, stream->fill == FILL_MASK ? "mask" : "positions");
}

void literal_add_value(Text *text, const Key *key, const void *field, const char *folder) {
    switch (key->type) {
    case KEY_BOOL: text_add(text, "%s", *(const bool *)field ? "true" : "false"); break;
    case KEY_INTEGER: add_integer(text, *(const int64_t *)field); break;
    case KEY_NUMBER: literal_add_number(text, *(const double *)field); break;
    case KEY_CHOICE: literal_add_string(text, key->choices.names[*(const int *)field]); break;
    case KEY_STRING: literal_add_string(text, *(const char *const *)field); break;
    case KEY_STRINGS: add_strings(text, field); break;
    case KEY_NUMBERS: add_numbers(text, field); break;
    case KEY_ARRAYS: add_arrays(text, field); break;
    case KEY_FILL: add_fill(text, field); break;
    case KEY_MISSING: add_missing(text, field); break;
    default: add_path(text, key, *(const char *const *)field, folder);
    }
}
