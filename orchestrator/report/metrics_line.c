// A run may have millions of lines, and building a JSON tree for each would take most of the report's time. So lines of
// the form that tutti writes, {"name": number, "name": null}, are read in place, and Jansson gets the rest.
#include "orchestrator/report/metrics_line.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// The functions that skip return what follows, or NULL if the text is something else. NULL passes through.

static const char *skip_word(const char *at, const char *word) {
    return at && !strncmp(at, word, strlen(word)) ? at + strlen(word) : NULL;
}

static const char *skip_digits(const char *at) {
    if (!at) return NULL;
    const char *end = at;
    while (*end >= '0' && *end <= '9') end++;
    return end > at ? end : NULL;
}

static const char *skip_number(const char *at) {
    if (*at == '-') at++;
    at = *at == '0' ? at + 1 : skip_digits(at);
    if (at && *at == '.') at = skip_digits(at + 1);
    if (!at || (*at != 'e' && *at != 'E')) return at;
    bool has_sign = at[1] == '+' || at[1] == '-';
    return skip_digits(has_sign ? at + 2 : at + 1);
}

static const char *read_plain_field(const char *at, MetricsField *field) {
    field->name = at = skip_word(at, "\"");
    if (!at) return NULL;
    while ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\') at++;
    field->name_length = (size_t)(at - field->name);
    at = skip_word(at, "\": ");
    if (!at) return NULL;
    const char *after_number = skip_number(at);
    field->value = after_number ? strtod(at, NULL) : NAN;
    if (isinf(field->value)) return NULL;
    return after_number ? after_number : skip_word(at, "null");
}

static bool parse_plain(MetricsLine *line, const char *text) {
    const char *at = skip_word(text, "{");
    while (at) {
        MetricsField field;
        at = read_plain_field(at, &field);
        if (!at) return false;
        LIST_PUSH(&line->arena, line->fields, field);
        if (!strcmp(at, "}")) return true;
        at = skip_word(at, ", ");
    }
    return false;
}

bool metrics_line_parse(MetricsLine *line, const char *text) {
    line->fields.count = 0;
    if (parse_plain(line, text)) return true;
    line->fields.count = 0;
    json_decref(line->tree);
    line->tree = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
    const char *name;
    json_t *value;
    json_object_foreach(line->tree, name, value) {
        double number = json_is_number(value) ? json_number_value(value) : NAN;
        LIST_PUSH(&line->arena, line->fields, (MetricsField){name, strlen(name), number});
    }
    return json_is_object(line->tree);
}

double metrics_line_value(const MetricsLine *line, const char *name) {
    size_t length = strlen(name);
    for (int i = 0; i < line->fields.count; i++) {
        const MetricsField *field = &line->fields.items[i];
        if (field->name_length == length && !memcmp(field->name, name, length)) return field->value;
    }
    return NAN;
}

void metrics_line_free(MetricsLine *line) {
    json_decref(line->tree);
    arena_free(&line->arena);
}
