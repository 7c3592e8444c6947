// A run's normalization.json and categories.json.
#include "orchestrator/output/measured_files.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { MOST_SPREAD = 1 << 16 };
    Arena arena = {0};
    json_t *file = NULL;
    error_free(measured_file_read(fuzz_file("input.json", data, size), &file));
    json_t *entry = json_object_get(file, "x");
    Normalization normalization;
    if (normalization_from_json(entry, &arena, &normalization) && shape_count(normalization.sample) <= MOST_SPREAD)
        normalization_spread(&normalization, normalization.scale, &arena, &(Shape){0});
    Categories *categories = categories_new(&arena, &(StreamSpec){.name = "a"});
    if (categories_from_json(entry, &arena, categories)) vocabulary_number(&categories->columns[0], "b");
    json_decref(file);
    arena_free(&arena);
    return 0;
}
