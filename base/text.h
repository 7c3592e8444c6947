// base/text.h: strings that grow, numbers as exact text, and suggestions for mistyped names.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

// Starts as {0}. After any addition `chars` is terminated; the owner frees it.
typedef struct Text {
    char *chars;
    size_t length, capacity;
} Text;

void text_add(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_add_list(Text *text, const char *format, va_list arguments) PRINTF_LIKE(2, 0);
static inline const char *text_chars(const Text *text) { return text->chars ? text->chars : ""; }
void text_free(Text *text);

// In 15 significant digits, or in 16 or 17 where it takes those to read back the same double. Allocates nothing.
typedef struct NumberText {
    char chars[32];
} NumberText;
NumberText number_text(double number);

// Finds the candidate that is the fewest edits from `typed`, ignoring case. Start as {typed} and offer each one.
typedef struct Nearest {
    const char *typed, *best;
    int edits;
    bool is_near; // whether `best` could be what was meant: a slip of the fingers away, or `typed` is how it begins
    int offered;
    const char *first[6];
} Nearest;

void nearest_offer(Nearest *nearest, const char *candidate);

// The end of a message about an unknown name: `; the nearest is "x"` if one is near, or else the first few candidates,
// as in `; there are "a", "b"`. Allocates nothing.
typedef struct Hint {
    char chars[512];
} Hint;
Hint nearest_hint(const Nearest *nearest);
