// Zarr's metadata files, which are JSON as Python writes it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/data/zarr_parts.h"

enum { MOST_METADATA_BYTES = 64 << 20, LONG_INTEGER_DIGITS = 19 };

static const struct {
    const char *word;
    double number;
} named_numbers[] = {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};

// Whether the word is a number that jansson would refuse, or might.
static bool read_odd_number(const char *word, size_t length, double *number) {
    for (int i = 0; i < COUNT_OF(named_numbers); i++) {
        *number = named_numbers[i].number;
        if (strlen(named_numbers[i].word) == length && !strncmp(word, named_numbers[i].word, length)) return true;
    }
    const char *digits = word[0] == '-' ? word + 1 : word;
    size_t count = strspn(digits, "0123456789");
    if (count < LONG_INTEGER_DIGITS || digits + count != word + length) return false;
    *number = strtod(word, NULL);
    return true;
}

// Of a string with its quotes, a bare word, or a run of punctuation.
static size_t token_length(const char *text) {
    static const char punctuation[] = " \t\r\n{}[]:,";
    if (strchr(punctuation, *text)) return strspn(text, punctuation);
    if (*text != '"') return strcspn(text, punctuation);
    size_t length = 1;
    while (text[length] && text[length] != '"') length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return text[length] ? length + 1 : length;
}

static const char *quote_odd_numbers(Arena *arena, const char *text) {
    char *quoted = arena_allocate(arena, 2 * strlen(text) + 1), *next = quoted;
    while (*text) {
        size_t length = token_length(text);
        double number;
        bool is_odd = read_odd_number(text, length, &number);
        if (is_odd) *next++ = '"';
        next = mempcpy(next, text, length);
        if (is_odd) *next++ = '"';
        text += length;
    }
    return quoted;
}

static Error *load(Arena *arena, const char *path, json_t **object) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    char *text;
    int64_t bytes;
    TRY(file_read_if_present(arena, path, MOST_METADATA_BYTES, &text, &bytes));
    if (!text) return NULL;
    if ((int64_t)strlen(text) != bytes) return error_input("%s is not JSON in UTF-8: it holds a zero byte", path);
    if (!strncmp(text, byte_order_mark, strlen(byte_order_mark))) text += strlen(byte_order_mark);
    json_error_t fault;
    json_t *value = json_loads(quote_odd_numbers(arena, text), JSON_ALLOW_NUL, &fault);
    if (!value) return error_input("%s:%d: this is not JSON: %s", path, fault.line, fault.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return error_input("%s does not hold a JSON object", path);
    }
    *object = value;
    return NULL;
}

Error *zarr_load_json(const char *path, json_t **object) {
    Arena arena = {0};
    *object = NULL;
    Error *error = load(&arena, path, object);
    arena_free(&arena);
    return error;
}

bool zarr_json_number(const json_t *value, double *number) {
    if (json_is_string(value)) return read_odd_number(json_string_value(value), json_string_length(value), number);
    *number = json_number_value(value);
    return json_is_number(value);
}

const char *zarr_json_text(const json_t *value) { return json_is_string(value) ? json_string_value(value) : ""; }

const char *zarr_json_quote(Arena *arena, const json_t *value) {
    if (!value) return "absent";
    char *whole = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    const char *start = arena_format(arena, "%.100s", whole ? whole : "?");
    free(whole);
    return start;
}
