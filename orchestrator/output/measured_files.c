#include "orchestrator/output/measured_files.h"

#include <stdlib.h>
#include <string.h>

#include "base/folder.h"
#include "orchestrator/output/run_folder.h"

Error *measured_file_read(const char *path, json_t **file) {
    Arena arena = {0};
    char *text = NULL;
    int64_t bytes;
    json_error_t fault = {0};
    Error *error = file_read_if_present(&arena, path, (int64_t)16 << 30, &text, &bytes);
    *file = !error && text ? json_loadb(text, (size_t)bytes, 0, &fault) : NULL;
    if (!error && text && !json_is_object(*file))
        error =
            error_input("%s is damaged at line %d; bring it back, or remove it to have the train files measured again",
                        path, max_int(fault.line, 1));
    arena_free(&arena);
    return error;
}

Error *measured_file_write(const char *folder, const char *name, const json_t *file) {
    TRY(run_folder_claim(folder, name));
    Arena arena = {0};
    Text text = {0};
    char *dumped = json_dumps(file, JSON_INDENT(1) | JSON_REAL_PRECISION(17));
    if (!dumped) return error_failure("there is no memory to write %s", name);
    text_add(&text, "%s\n", dumped);
    free(dumped);
    Error *error = file_write_text(path_join(&arena, folder, name), &text);
    arena_free(&arena);
    return error;
}

static json_t *numbers_to_json(const double *numbers, int64_t count) {
    json_t *list = json_array();
    for (int64_t i = 0; i < count; i++) json_array_append_new(list, json_real(numbers[i]));
    return list;
}

json_t *normalization_to_json(const Normalization *normalization) {
    int64_t count = normalization->channels;
    json_t *entry = json_object(), *dims = json_array();
    for (int i = 0; i < normalization->sample.rank; i++)
        json_array_append_new(dims, json_integer(normalization->sample.dims[i]));
    json_object_set_new(entry, "mean", numbers_to_json(normalization->mean, count));
    json_object_set_new(entry, "deviation", numbers_to_json(normalization->deviation, count));
    json_object_set_new(entry, "scale", numbers_to_json(normalization->scale, count));
    json_object_set_new(entry, "shift", numbers_to_json(normalization->shift, count));
    json_object_set_new(entry, "sample", dims);
    json_object_set_new(entry, "stride", json_integer(normalization->stride));
    return entry;
}

// NULL unless it is a list of that many numbers.
static double *numbers_from_json(const json_t *entry, const char *key, int64_t count, Arena *arena) {
    const json_t *list = json_object_get(entry, key);
    if ((int64_t)json_array_size(list) != count) return NULL;
    double *numbers = ARENA_NEW(arena, double, count);
    for (int64_t i = 0; i < count; i++) {
        if (!json_is_number(json_array_get(list, (size_t)i))) return NULL;
        numbers[i] = json_number_value(json_array_get(list, (size_t)i));
    }
    return numbers;
}

bool normalization_from_json(const json_t *entry, Arena *arena, Normalization *normalization) {
    const json_t *dims = json_object_get(entry, "sample");
    int64_t count = (int64_t)json_array_size(json_object_get(entry, "scale"));
    int64_t stride = json_integer_value(json_object_get(entry, "stride"));
    if (!count || stride < 1 || !json_is_array(dims) || json_array_size(dims) > MAX_RANK) return false;
    Shape sample = {.rank = (int64_t)json_array_size(dims)};
    for (int i = 0; i < sample.rank; i++) sample.dims[i] = json_integer_value(json_array_get(dims, (size_t)i));
    if (!shape_is_valid(sample) || shape_count(sample) / count < stride || shape_count(sample) > INT32_MAX + 1LL)
        return false;
    *normalization = (Normalization){.sample = sample,
                                     .channels = count,
                                     .stride = stride,
                                     .mean = numbers_from_json(entry, "mean", count, arena),
                                     .deviation = numbers_from_json(entry, "deviation", count, arena),
                                     .scale = numbers_from_json(entry, "scale", count, arena),
                                     .shift = numbers_from_json(entry, "shift", count, arena)};
    return normalization->mean && normalization->deviation && normalization->scale && normalization->shift;
}

static Error *not_utf8(const Vocabulary *vocabulary) {
    return error_input("the column \"%s\" has text that is not UTF-8; save the table as UTF-8 CSV", vocabulary->column);
}

Error *categories_to_json(const Categories *categories, json_t **entry) {
    *entry = json_object();
    for (int i = 0; i < categories->count; i++) {
        const Vocabulary *vocabulary = &categories->columns[i];
        json_t *list = vocabulary->is_text ? json_array() : json_null();
        if (json_object_set_new(*entry, vocabulary->column, list)) return not_utf8(vocabulary);
        for (int j = 0; j < vocabulary->values.count; j++)
            if (json_array_append_new(list, json_string(vocabulary->values.items[j]))) return not_utf8(vocabulary);
    }
    return NULL;
}

static const json_t *list_at(json_t *entry, int place) {
    void *iterator = json_object_iter(entry);
    for (int i = 0; i < place && iterator; i++) iterator = json_object_iter_next(entry, iterator);
    return json_object_iter_value(iterator);
}

bool categories_from_json(json_t *entry, Arena *arena, Categories *categories) {
    for (int i = 0; i < categories->count; i++) {
        Vocabulary *vocabulary = &categories->columns[i];
        const json_t *list = json_object_get(entry, vocabulary->column);
        if (!list && (int)json_object_size(entry) == categories->count) list = list_at(entry, i);
        vocabulary->is_text = json_is_array(list);
        if (!vocabulary->is_text && !json_is_null(list)) return false;
        for (size_t j = 0; j < json_array_size(list); j++) {
            const char *value = json_string_value(json_array_get(list, j));
            if (!value) return false;
            LIST_PUSH(arena, vocabulary->values, arena_copy(arena, value, strlen(value) + 1));
        }
        vocabulary_index(arena, vocabulary);
    }
    return true;
}
