// orchestrator/job/write.c: a job as libconfig text. libconfig's own writer rounds floats, so it cannot repeat a run.
#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "orchestrator/job/phases.h"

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
    char digits[32];
    for (int precision = DBL_DIG; precision <= DBL_DECIMAL_DIG; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, number);
        if (strtod(digits, NULL) == number) break;
    }
    bool looks_whole = !digits[strspn(digits, "-0123456789")];
    text_add(text, "%s%s", digits, looks_whole ? ".0" : "");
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

static void add_fill(Text *text, const StreamSpec *stream) {
    if (stream->fill == FILL_NUMBER)
        literal_add_number(text, stream->fill_number);
    else
        literal_add_string(text, "positions");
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
    case KEY_FILL: add_fill(text, field); break;
    default: add_path(text, key, *(const char *const *)field, folder);
    }
}

typedef struct Writer {
    const Job *job;
    const char *folder; // the working directory
    Text *text;
    Arena arena;
} Writer;

static void write_members(Writer *writer, const Key *group, const char *path, const char *record, int indent);

static void write_list(Writer *writer, const Key *key, const char *path, const void *field, int indent) {
    Entries entries;
    memcpy(&entries, field, sizeof entries);
    if (!entries.count) return;
    text_add(writer->text, "%*s%s = (\n", indent, "", key->name);
    for (int i = 0; i < entries.count; i++) {
        text_add(writer->text, "%*s{\n", indent + 2, "");
        const char *record = entries.items + (size_t)i * key->entry_size;
        write_members(writer, key, arena_format(&writer->arena, "%s.%d", path, i), record, indent + 4);
        text_add(writer->text, "%*s}%s\n", indent + 2, "", i + 1 < entries.count ? "," : "");
    }
    text_add(writer->text, "%*s);\n", indent, "");
}

static bool is_worth_writing(const Job *job, const Key *key, const char *path, const void *field) {
    if (field == &job->parallel.replicas || field == &job->parallel.threads) return job_setting(job, path);
    return key_has_default(key) || !value_is_default(key, field) || (key->need && job_setting(job, path));
}

static void write_members(Writer *writer, const Key *group, const char *path, const char *record, int indent) {
    for (const Key *key = group->members; key->name; key++) {
        if (!key_serves(key, key_chosen_kind(group, record))) continue;
        const char *inner = key_path(&writer->arena, path, key->name);
        const void *field = record + key->offset;
        if (key->type == KEY_GROUP) {
            text_add(writer->text, "%*s%s = {\n", indent, "", key->name);
            write_members(writer, key, inner, record, indent + 2);
            text_add(writer->text, "%*s};\n", indent, "");
        } else if (key->type == KEY_LIST) {
            write_list(writer, key, inner, field, indent);
        } else if (is_worth_writing(writer->job, key, inner, field)) {
            text_add(writer->text, "%*s%s = ", indent, "", key->name);
            literal_add_value(writer->text, key, field, writer->folder);
            text_add(writer->text, ";\n");
        }
    }
}

void job_write(const Job *job, Text *text) {
    char *folder = getcwd(NULL, 0);
    Writer writer = {job, folder ? folder : ".", text};
    write_members(&writer, &job_root, "", (const char *)job, 0);
    arena_free(&writer.arena);
    free(folder);
}
