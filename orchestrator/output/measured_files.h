// orchestrator/output/measured_files.h: normalization.json and categories.json, in which a run keeps what it measured
// in its train files. Each is an object with an entry for each such stream.
#pragma once

#include <jansson.h>

#include "orchestrator/data/categories.h"
#include "orchestrator/data/normalize.h"

#define NORMALIZATION_FILE "normalization.json"
#define CATEGORIES_FILE "categories.json"

// NULL where the file is absent.
Error *measured_file_read(const char *path, json_t **file);
// Claims the file for the run, and writes it whole or not at all.
Error *measured_file_write(const char *folder, const char *name, const json_t *file);

json_t *normalization_to_json(const Normalization *normalization);
// False where the entry is damaged.
bool normalization_from_json(const json_t *entry, Arena *arena, Normalization *normalization);

// Bad input where a name or a value is not UTF-8.
Error *categories_to_json(const Categories *categories, json_t **entry);
// Fills what categories_new made. A column is found by its name or, if the table now calls it otherwise, by its place.
// False where the entry is damaged, or has another number of columns.
bool categories_from_json(json_t *entry, Arena *arena, Categories *categories);
