// A job as libconfig text. libconfig's own writer rounds floats, so it cannot repeat a run.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "orchestrator/job/literal.h"
#include "orchestrator/job/origins.h"
#include "orchestrator/job/values.h"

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
    if (field == &writer->job->data.streams) // tutti's own come last
        while (entries.count && writer->job->data.streams.items[entries.count - 1].is_implicit) entries.count--;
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

// A loss is written as it was given: by its own keys, or by its terms.
static bool is_other_form_of_loss(const Job *job, const char *path, const Key *key) {
    bool lists_terms = job->loss.terms.items[0].name != NULL;
    return !strcmp(path, "loss") && lists_terms != (key->type == KEY_LIST);
}

static void write_members(Writer *writer, const Key *group, const char *path, const char *record, int indent) {
    for (const Key *key = group->members; key->name; key++) {
        if (!key_serves(key, key_chosen_kind(group, record)) || is_other_form_of_loss(writer->job, path, key)) continue;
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
