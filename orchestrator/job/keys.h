// orchestrator/job/keys.h: the table of the job file's keys. Reading, --set, writing and the manual all walk it.
#pragma once

#include "orchestrator/job/job.h"

// Beside each type is that of its field.
typedef enum KeyType {
    KEY_BOOL,    // bool
    KEY_INTEGER, // int64_t
    KEY_NUMBER,  // double
    KEY_CHOICE,  // an enum
    KEY_STRING,  // const char *
    KEY_PATH,    // const char *
    KEY_FILES,   // const char *: a path or a pattern
    KEY_STRINGS, // Strings
    KEY_NUMBERS, // Numbers
    KEY_ARRAYS,  // `keys` and `stacks_keys` of a StreamSpec
    KEY_FILL,    // `fill` and `fill_number` of a StreamSpec
    KEY_MISSING, // `missing` and `missing_number` of one
    KEY_GROUP,   // none: its members lie in the same record
    KEY_LIST     // a LIST of records
} KeyType;

typedef enum Need { NEED_NEVER, NEED_TO_TRAIN, NEED_TO_SCORE, NEED_ALWAYS } Need;

typedef struct Range {
    double least, most;
    bool excludes_most;
} Range;

// Indexed by the enum's value; NULL for a value that is not on offer.
typedef struct Choices {
    const char *const *names;
    int count;
} Choices;

typedef struct Key {
    const char *name; // NULL ends a table
    KeyType type;
    size_t offset; // in the record: the Job, or an entry of a list
    const char *help;
    Need need;
    double fallback;     // the default of a bool, integer, number or choice
    const char *derived; // where the default depends on something else: what it is, in words
    Range range;
    Choices choices;
    // A bit for each value of the group's "kind" that uses the key, or 0 for all. A key whose default differs by
    // kind has a row for each default.
    unsigned kinds;
    const struct Key *members;
    size_t entry_size;
    bool is_shared_with_parent; // of a list whose entries take the keys of its own group, as loss.terms does
} Key;

typedef LIST(char) Entries; // any LIST, to be stepped through by `entry_size`

// The group that is the whole file.
extern const Key job_root;

// NULL where the group has no such member.
const Key *key_member(const Key *group, const char *name);
// The value of the group's "kind" in `record`, or 0 if the group has none.
int key_chosen_kind(const Key *group, const void *record);
static inline bool key_serves(const Key *key, int kind) { return !key->kinds || (key->kinds >> kind & 1); }
// Whether `fallback` is a value that a job file could give, rather than the sign that it gave none.
bool key_has_default(const Key *key);
// Adds "a", "b" or "c", of the choices whose bit is in `among`.
void key_add_choices(const Key *key, unsigned among, Text *text);
// Says that `group`, whose dotted name is `path`, has no member `typed`, and what may have been meant.
Error *key_unknown(const Key *group, const char *path, const char *typed);
// PATH.NAME, or NAME alone at the top.
const char *key_path(Arena *arena, const char *path, const char *name);
