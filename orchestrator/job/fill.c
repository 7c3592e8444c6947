// Walks the table of keys and the settings together, filling in the job.
#include <string.h>

#include "orchestrator/job/phases.h"
#include "orchestrator/job/values.h"

// A group of keys on its way into a record.
typedef struct KeyGroup {
    const Key *key;
    const char *path;
    const config_setting_t *setting; // NULL where the user gave none
    char *record;
} KeyGroup;

static Error *fill_group(Job *job, Purpose purpose, const KeyGroup *group);

static bool is_needed(const Key *key, Purpose purpose) {
    return key->need == NEED_ALWAYS || (key->need == NEED_TO_SCORE && purpose != PURPOSE_PREDICT) ||
           (key->need == NEED_TO_TRAIN && purpose == PURPOSE_TRAIN);
}

static Error *missing_key(const Job *job, const Key *key, const char *path) {
    Text hint = {0};
    if (key->type == KEY_CHOICE) {
        text_add(&hint, "give one of ");
        key_add_choices(key, ~0U, &hint);
    } else {
        text_add(&hint, "add it\n    %s: %s", key->name, key->help);
    }
    Error *error = job_error(job, path, "this key is missing; %s", text_chars(&hint));
    text_free(&hint);
    return error;
}

static Error *unused_key(const Job *job, const KeyGroup *group, const Key *key, const char *path) {
    const Key *kind = key_member(group->key, "kind");
    unsigned users = 0;
    for (const Key *row = key; row->name && !strcmp(row->name, key->name); row++) users |= row->kinds;
    Text names = {0};
    key_add_choices(kind, users, &names);
    Error *error = job_error(job, path, "only kind %s uses this key, but %s.kind is \"%s\"; remove it (--set %s=)",
                             text_chars(&names), group->path,
                             kind->choices.names[key_chosen_kind(group->key, group->record)], path);
    text_free(&names);
    return error;
}

// Streams and terms go by name. Other entries are named by patterns and tensors, which would make obscure keys.
static const char *entry_path(Arena *arena, const Key *key, const char *path, const config_setting_t *entry) {
    const char *name = !strcmp(key->name, "streams") || !strcmp(key->name, "terms") ? setting_entry_name(entry) : NULL;
    return name ? key_path(arena, path, name) : arena_format(arena, "%s.%d", path, config_setting_index(entry));
}

static Error *fill_list(Job *job, Purpose purpose, const Key *key, const char *path, const config_setting_t *list,
                        void *field) {
    if (!config_setting_is_list(list))
        return job_blame(job, path, value_mismatch(list, "a list of groups, as in ({ ... }, { ... })"));
    int count = config_setting_length(list);
    if (!count) return is_needed(key, purpose) ? job_error(job, path, "the list is empty. %s", key->help) : NULL;
    Entries entries = {arena_allocate(&job->arena, (size_t)count * key->entry_size), count, count};
    memcpy(field, &entries, sizeof entries);
    for (int i = 0; i < count; i++) {
        const config_setting_t *entry = config_setting_get_elem(list, (unsigned)i);
        char *record = entries.items + (size_t)i * key->entry_size;
        TRY(fill_group(job, purpose, &(KeyGroup){key, entry_path(&job->arena, key, path, entry), entry, record}));
    }
    return NULL;
}

// Of the rows that share the name of `first`: the one for this kind, else the first.
static const Key *row_for_kind(const Key *first, int kind) {
    for (const Key *row = first; row->name && !strcmp(row->name, first->name); row++)
        if (key_serves(row, kind)) return row;
    return first;
}

static bool lists_terms(const Job *job) {
    const config_setting_t *terms = job_setting(job, "loss.terms");
    return terms && (!config_setting_is_list(terms) || config_setting_length(terms));
}

// What a group of weights leaves out comes from `optimizer`, as far as the group's kind uses it.
static const config_setting_t *setting_of(Job *job, const KeyGroup *group, const Key *key, int kind) {
    const config_setting_t *own = group->setting ? config_setting_get_member(group->setting, key->name) : NULL;
    bool inherits = !strcmp(group->key->name, "groups") && key_serves(key, kind);
    return own || !inherits ? own : job_setting(job, key_path(&job->arena, "optimizer", key->name));
}

static Error *fill_member(Job *job, Purpose purpose, const KeyGroup *group, const Key *first_row) {
    int kind = key_chosen_kind(group->key, group->record);
    const Key *key = row_for_kind(first_row, kind);
    const char *path = key_path(&job->arena, group->path, key->name);
    const config_setting_t *setting = setting_of(job, group, key, kind);
    void *field = group->record + key->offset;
    if (key->type == KEY_GROUP) return fill_group(job, purpose, &(KeyGroup){key, path, setting, group->record});

    value_set_default(key, field);
    if (!strcmp(group->path, "loss") && key->type != KEY_LIST && lists_terms(job))
        return setting
                   ? job_error(job, path, "cannot go together with loss.terms; move it into the term that it is for")
                   : NULL;
    if (!setting) return is_needed(key, purpose) && key_serves(key, kind) ? missing_key(job, key, path) : NULL;
    if (key->type == KEY_LIST) return fill_list(job, purpose, key, path, setting, field);
    TRY(job_blame(job, path, value_read(job, key, setting, field)));
    return key_serves(key, kind) || value_is_default(key, field) ? NULL : unused_key(job, group, key, path);
}

static Error *check_names(Job *job, const KeyGroup *group) {
    if (!config_setting_is_group(group->setting))
        return job_blame(job, group->path, value_mismatch(group->setting, "a group, as in { key = value; }"));
    for (int i = 0; i < config_setting_length(group->setting); i++) {
        const char *name = config_setting_name(config_setting_get_elem(group->setting, (unsigned)i));
        if (key_member(group->key, name)) continue;
        return job_blame(job, key_path(&job->arena, group->path, name), key_unknown(group->key, group->path, name));
    }
    return NULL;
}

static Error *fill_group(Job *job, Purpose purpose, const KeyGroup *group) {
    if (group->setting) TRY(check_names(job, group));
    for (const Key *key = group->key->members; key->name; key++)
        if (key_member(group->key, key->name) == key) TRY(fill_member(job, purpose, group, key));
    return NULL;
}

// What the loss must leave out of a target.
static void complete_term(Job *job, LossSpec *term) {
    int target = job_stream(job, term->target);
    if (target < 0) return;
    term->skips_missing = job->data.streams.items[target].missing == MISSING_SKIP;
    if (!stream_is_ragged(&job->data.streams.items[target])) return;
    const char *like = job->data.streams.items[target].like;
    term->padding_mask = arena_format(&job->arena, "(real rows of %s)", term->target);
    StreamSpec mask = {
        .name = term->padding_mask, .fill = FILL_MASK, .like = like ? like : term->target, .is_implicit = true};
    if (job_stream(job, mask.name) < 0) LIST_PUSH(&job->arena, job->data.streams, mask);
}

static void complete_lists(Job *job) {
    for (StreamSpec *s = job->data.streams.items; s < job->data.streams.items + job->data.streams.count; s++)
        s->key = s->keys.count ? s->keys.items[0] : NULL;
    job->loss.plain.weight = 1;
    if (!job->loss.terms.count) LIST_PUSH(&job->arena, job->loss.terms, job->loss.plain);
    for (int i = 0; i < job->optimizer.groups.count; i++)
        if (!job_setting(job, arena_format(&job->arena, "optimizer.groups.%d.lr", i)))
            job->optimizer.groups.items[i].lr = job->optimizer.base.lr; // and not its own kind's default
}

Error *job_fill(Job *job, Purpose purpose) {
    TRY(fill_group(job, purpose, &(KeyGroup){&job_root, "", config_root_setting(&job->origins->config), (char *)job}));
    complete_lists(job);
    if (purpose == PURPOSE_PREDICT) return NULL;
    for (int i = 0; i < job->loss.terms.count; i++) complete_term(job, &job->loss.terms.items[i]);
    return NULL;
}
