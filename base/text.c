#include "base/text.h"

#include <ctype.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void text_add_list(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t added = (size_t)max_int(vsnprintf(NULL, 0, format, again), 0);
    va_end(again);
    if (text->length + added >= text->capacity) {
        text->capacity = 2 * (text->length + added) + 1;
        text->chars = reallocate(text->chars, text->capacity);
    }
    vsnprintf(text->chars + text->length, added + 1, format, arguments);
    text->length += added;
}

void text_add(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_add_list(text, format, arguments);
    va_end(arguments);
}

void text_free(Text *text) {
    free(text->chars);
    *text = (Text){0};
}

NumberText number_text(double number) {
    NumberText text;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text.chars, sizeof text.chars, "%.*g", digits, number);
        if (strtod(text.chars, NULL) == number) break;
    }
    return text;
}

// Insertions, deletions, substitutions and swaps of neighbours, over the first LONGEST characters.
static int edit_distance(const char *a, const char *b) {
    enum { LONGEST = 96 };
    int rows = (int)strnlen(a, LONGEST), columns = (int)strnlen(b, LONGEST);
    int edits[LONGEST + 1][LONGEST + 1] = {{0}};
    for (int i = 0; i <= rows; i++) edits[i][0] = i;
    for (int j = 0; j <= columns; j++) edits[0][j] = j;
    for (int i = 1; i <= rows; i++) {
        for (int j = 1; j <= columns; j++) {
            int differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
            int best = min_int(edits[i - 1][j - 1] + differs, min_int(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_int(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = best;
        }
    }
    return edits[rows][columns];
}

void nearest_offer(Nearest *nearest, const char *candidate) {
    int edits = edit_distance(nearest->typed, candidate);
    if (nearest->best && edits >= nearest->edits) return;
    nearest->best = candidate;
    nearest->edits = edits;
}
