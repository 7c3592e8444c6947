#include "orchestrator/plan/starting_weights.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/shards.h"
#include "compiler/onnx/former_names.h"

typedef struct Loader {
    const WeightList *list;
    Arena arena;
    bool *is_given; // by parameter
    int given;
    NamedTensors extras; // the float tensors that no weight has taken
} Loader;

static Error *take_start(const WeightList *list, Weight *weight, const TensorRef *value) {
    bool stacked = weight_is_grouped(weight) && value->shape.rank && value->shape.dims[0] &&
                   shape_equal(shape_remove(value->shape, 0), weight->shape);
    if (!dtype_is_float(value->dtype) || !(stacked || shape_equal(value->shape, weight->shape)))
        return error_input("\"%s\" is %s%s here, and %s%s in the model", weight->name, dtype_name(value->dtype),
                           shape_text(value->shape).chars, dtype_name(weight->start.dtype),
                           shape_text(weight->shape).chars);
    if (stacked && list->are_trained && value->shape.dims[0] != weight->copies)
        return error_input("\"%s\" has %" PRId64 " copies, and the replicas make %d groups", weight->name,
                           value->shape.dims[0], weight->copies);
    weight->start = *value;
    weight->later_copies.count = 0;
    weight->start_copies = stacked ? value->shape.dims[0] : 1;
    return NULL;
}

static Error *give(Loader *loader, int index, const TensorRef *value) {
    loader->is_given[index] = true;
    loader->given++;
    return error_wrap(take_start(loader->list, &loader->list->weights[index], value), "%s", value->path);
}

static Error *give_by_name(Loader *loader, const NamedTensors *tensors) {
    for (int i = 0; i < tensors->count; i++) {
        const NamedTensor *entry = &tensors->items[i];
        int index = model_parameter(loader->list->model, entry->name);
        if (index >= 0)
            TRY(give(loader, index, &entry->tensor));
        else if (dtype_is_float(entry->tensor.dtype))
            LIST_PUSH(&loader->arena, loader->extras, *entry);
    }
    return NULL;
}

// A tied weight has two names, and the exporter and the file may each have kept another.
static Error *give_tied(Loader *loader) {
    const WeightList *list = loader->list;
    const Strings *former_names = model_former_names(list->model, &loader->arena);
    Table wanted = {0}; // weights, by their other names
    for (int i = 0; i < list->count; i++) {
        // An anonymous weight may have been transposed.
        if (clues_is_anonymous(&list->model->clues, list->weights[i].name)) continue;
        for (int j = 0; j < former_names[i].count; j++)
            table_put(&loader->arena, &wanted, former_names[i].items[j], &list->weights[i]);
    }
    int kept = 0;
    for (int i = 0; i < loader->extras.count; i++) {
        NamedTensor extra = loader->extras.items[i];
        const Weight *weight = table_get(&wanted, extra.name);
        int index = weight ? (int)(weight - list->weights) : -1;
        if (weight && !loader->is_given[index] && shape_equal(weight->shape, extra.tensor.shape))
            TRY(give(loader, index, &extra.tensor));
        else
            loader->extras.items[kept++] = extra;
    }
    loader->extras.count = kept;
    return NULL;
}

// Tensors of one size that start alike are taken for copies of each other.
static Error *hash_first_values(const TensorRef *tensor, uint64_t *hash) {
    float values[4096];
    int64_t all = shape_count(tensor->shape), count = min64(all, COUNT_OF(values));
    TRY(tensor_ref_read(tensor, 0, count, DTYPE_F32, values));
    *hash = XXH3_64bits_withSeed(values, (size_t)count * sizeof *values, (uint64_t)all);
    return NULL;
}

static Error *note_present(Loader *loader, Table *present, const TensorRef *tensor) {
    if (tensor->is_absent) return NULL;
    uint64_t *hash = ARENA_NEW(&loader->arena, uint64_t, 1);
    TRY(hash_first_values(tensor, hash));
    table_put_bytes(&loader->arena, present, hash, sizeof *hash, hash);
    return NULL;
}

// Nothing is lost with the second copy of a tied weight, or with a buffer that the model holds as a constant.
static Error *drop_copies(Loader *loader) {
    const WeightList *list = loader->list;
    Table present = {0};
    for (int i = 0; i < list->count; i++)
        if (loader->is_given[i]) TRY(note_present(loader, &present, &list->weights[i].start));
    for (int i = 0; i < list->model->constants.count; i++)
        TRY(note_present(loader, &present, &list->model->constants.items[i].value));
    int kept = 0;
    for (int i = 0; i < loader->extras.count; i++) {
        uint64_t hash = 0;
        TRY(hash_first_values(&loader->extras.items[i].tensor, &hash));
        if (!table_get_bytes(&present, &hash, sizeof hash)) loader->extras.items[kept++] = loader->extras.items[i];
    }
    loader->extras.count = kept;
    return NULL;
}

// NULL where the file gives them all.
static const char *first_not_given(const Loader *loader) {
    for (int i = 0; i < loader->list->count; i++)
        if (!loader->is_given[i]) return loader->list->weights[i].name;
    return NULL;
}

static Error *report_mismatch(const Loader *loader, const char *source) {
    const WeightList *list = loader->list;
    const char *missing = first_not_given(loader), *extra = loader->extras.count ? loader->extras.items[0].name : NULL;
    if (!missing && !extra) return NULL;
    if (missing && !loader->given)
        return error_input(
            "%s: none of its tensors is named like a weight of the model: it has \"%s\" where the model has \"%s\"",
            source, extra ? extra : "", missing);
    Text text = {0};
    text_add(&text, "%s replaces %d of %d weights", source, loader->given, list->count);
    if (missing) text_add(&text, "; the others, such as \"%s\", are not in it", missing);
    if (extra)
        text_add(&text, "; the model has no weight for %d of its tensors, such as \"%s\"", loader->extras.count, extra);
    if (missing && !extra) text_add(&text, "; if it is one shard of several, name their index or a pattern");
    warnings_add(list->warnings, WARNING_PARTIAL_WEIGHTS, "%s", text.chars);
    text_free(&text);
    return NULL;
}

static Error *load(Loader *loader, const char *source) {
    Shards shards;
    TRY(shards_open(loader->list->arena, source, &shards));
    TRY(give_by_name(loader, &shards.tensors));
    if (loader->extras.count) TRY(give_tied(loader));
    if (loader->extras.count && loader->given) TRY(drop_copies(loader));
    return report_mismatch(loader, source);
}

Error *weight_list_read(const WeightList *list, const char *source) {
    Loader loader = {.list = list};
    loader.is_given = ARENA_NEW(&loader.arena, bool, list->count);
    Error *error = load(&loader, source);
    arena_free(&loader.arena);
    return error;
}

Error *starting_weights_read(Blueprint *blueprint, const char *source) {
    WeightList list = {.model = &blueprint->model,
                       .weights = blueprint->weights,
                       .count = blueprint->weight_count,
                       .are_trained = blueprint->purpose == PURPOSE_TRAIN,
                       .arena = &blueprint->arena,
                       .warnings = blueprint->warnings};
    TRY(weight_list_read(&list, source));
    blueprint->weights_file = source;
    return NULL;
}
