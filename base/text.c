#include "base/text.h"

#include <ctype.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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

static bool could_mean(const char *typed, const char *candidate, int edits) {
    enum { LETTERS_PER_SLIP = 3, MOST_SLIPS = 3, SHORTEST_BEGINNING = 4 };
    int length = (int)strlen(typed), shorter = min_int(length, (int)strlen(candidate));
    if (edits <= min_int(shorter / LETTERS_PER_SLIP, MOST_SLIPS)) return true;
    bool is_swapped_pair = length == 2 && !strcmp(candidate, (char[]){typed[1], typed[0], 0});
    if (is_swapped_pair) return true;
    return length >= SHORTEST_BEGINNING && !strncasecmp(typed, candidate, (size_t)length);
}

void nearest_offer(Nearest *nearest, const char *candidate) {
    if (nearest->offered < COUNT_OF(nearest->first)) nearest->first[nearest->offered] = candidate;
    nearest->offered++;
    int edits = edit_distance(nearest->typed, candidate);
    bool is_near = could_mean(nearest->typed, candidate, edits);
    bool is_better = is_near == nearest->is_near ? edits < nearest->edits : is_near;
    if (nearest->best && !is_better) return;
    nearest->best = candidate;
    nearest->edits = edits;
    nearest->is_near = is_near;
}

Hint nearest_hint(const Nearest *nearest) {
    Text text = {0};
    if (nearest->is_near) {
        text_add(&text, "; the nearest is \"%s\"", nearest->best);
    } else if (nearest->offered) {
        int shown = min_int(nearest->offered, COUNT_OF(nearest->first));
        text_add(&text, "; there %s \"%s\"", nearest->offered == 1 ? "is only" : "are", nearest->first[0]);
        for (int i = 1; i < shown; i++) text_add(&text, ", \"%s\"", nearest->first[i]);
        if (nearest->offered > shown) text_add(&text, " and %d more", nearest->offered - shown);
    }
    Hint hint;
    snprintf(hint.chars, sizeof hint.chars, "%s", text_chars(&text));
    text_free(&text);
    return hint;
}
