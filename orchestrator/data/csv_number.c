#include "orchestrator/data/csv_number.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

enum { LONGEST_NUMBER = 400 };
#define MINUS_SIGN "\xE2\x88\x92"

static size_t count_digits(const char *text) {
    size_t count = 0;
    while (isdigit((unsigned char)text[count])) count++;
    return count;
}

// The thousands separator that follows the first digits of `text`, if they and the next three could be groups.
static const char *find_separator(const char *text) {
    static const char *const separators[] = {",", ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF", "\xE2\x80\x99"};
    size_t leading = count_digits(text);
    if (leading < 1 || leading > 3 || *text == '0') return NULL;
    for (int i = 0; i < COUNT_OF(separators); i++) {
        size_t length = strlen(separators[i]);
        if (!strncmp(text + leading, separators[i], length) && count_digits(text + leading + length) == 3)
            return separators[i];
    }
    return NULL;
}

// Copies the digits before the decimal mark, without separators, and returns what follows them.
static const char *copy_whole_part(const char *text, char **plain, CsvNumber *number) {
    const char *separator = find_separator(text), *rest = text + count_digits(text);
    *plain = mempcpy(*plain, text, (size_t)(rest - text));
    if (!separator) return rest;
    size_t length = strlen(separator);
    if (*separator == '.' || *separator == ',') {
        const char *after = rest + length + 3;
        number->is_ambiguous = !*after;
        if (*after != '.' && *after != ',') return rest;
        number->mark = *separator == '.' ? MARK_COMMA : MARK_POINT;
    }
    for (; !strncmp(rest, separator, length) && count_digits(rest + length) == 3; rest += length + 3)
        *plain = mempcpy(*plain, rest + length, 3);
    return rest;
}

bool csv_cell_is_missing(const char *cell) {
    static const char *const words[] = {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "null", "?"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (!strcasecmp(cell, words[i])) return true;
    return false;
}

bool csv_number_parse(const char *cell, CsvNumber *number) {
    *number = (CsvNumber){.value = !strcasecmp(cell, "true")};
    if (number->value || !strcasecmp(cell, "false")) return true;
    if (strlen(cell) > LONGEST_NUMBER) return false;
    char plain[LONGEST_NUMBER + 1], *next = plain, *end;
    size_t sign_bytes =
        !strncmp(cell, MINUS_SIGN, strlen(MINUS_SIGN)) ? strlen(MINUS_SIGN) : *cell == '-' || *cell == '+';
    if (sign_bytes && *cell != '+') *next++ = '-';
    const char *rest = copy_whole_part(cell + sign_bytes, &next, number);
    if (*rest == '.' || *rest == ',') {
        DecimalMark mark = *rest++ == '.' ? MARK_POINT : MARK_COMMA;
        if (number->mark && number->mark != mark) return false;
        number->mark = mark;
        *next++ = '.';
    } else if (*rest && *rest != 'e' && *rest != 'E') {
        return false; // strtod would also take hexadecimal, "nan" and "inf"
    }
    memcpy(next, rest, strlen(rest) + 1);
    number->value = strtod(plain, &end);
    return end != plain && !*end && isfinite(number->value);
}
