#include "orchestrator/infer/model_weights.h"

#include <string.h>

#include "base/shards.h"
#include "orchestrator/plan/starting_weights.h"

static Error *compare_floats(const TensorRef *a, const TensorRef *b, bool *differ) {
    enum { CHUNK = 1024 };
    uint32_t a_bits[CHUNK], b_bits[CHUNK];
    int64_t count = shape_count(a->shape);
    *differ = false;
    for (int64_t first = 0; first < count && !*differ; first += CHUNK) {
        int64_t chunk = min64(CHUNK, count - first);
        TRY(tensor_ref_read(a, first, chunk, DTYPE_F32, a_bits));
        TRY(tensor_ref_read(b, first, chunk, DTYPE_F32, b_bits));
        *differ = memcmp(a_bits, b_bits, (size_t)chunk * sizeof *a_bits) != 0;
    }
    return NULL;
}

// NULL where the model has no float constant of that name.
static const TensorRef *find_constant(const Model *model, const char *name) {
    for (int i = 0; i < model->constants.count; i++)
        if (!strcmp(model->constants.items[i].name, name)) return &model->constants.items[i].value;
    for (int i = 0; i < model->clues.constant_nodes.count; i++) {
        const Initializer *constant = model->clues.constant_nodes.items[i];
        if (!strcmp(constant->proto->name, name)) return &constant->value;
    }
    return NULL;
}

static const char *pattern_for_only(Arena *arena, const char *name) {
    Text pattern = {0};
    for (const char *letter = name; *letter; letter++)
        text_add(&pattern, "%s%c", strchr("*?[\\(|)", *letter) ? "\\" : "", *letter);
    return arena_take_text(arena, &pattern);
}

static Error *adopt_trained_constants(Model *model, const char *source, Arena *arena) {
    Shards shards;
    TRY(shards_open(arena, source, &shards));
    for (int i = 0; i < shards.tensors.count; i++) {
        const NamedTensor *given = &shards.tensors.items[i];
        if (!dtype_is_float(given->tensor.dtype) || model_parameter(model, given->name) >= 0) continue;
        const TensorRef *constant = find_constant(model, given->name);
        if (!constant || !shape_equal(constant->shape, given->tensor.shape)) continue;
        bool differ;
        TRY(compare_floats(constant, &given->tensor, &differ));
        if (differ) model_adopt_constants(model, pattern_for_only(arena, given->name));
    }
    return NULL;
}

Error *model_weights_find(Model *model, const char *source, Arena *arena, Warnings *warnings, TensorRef **values) {
    if (source) TRY(adopt_trained_constants(model, source, arena));
    WeightList list = {.model = model, .count = model->parameters.count, .arena = arena, .warnings = warnings};
    list.weights = ARENA_NEW(arena, Weight, list.count);
    for (int i = 0; i < list.count; i++) {
        const Parameter *parameter = &model->parameters.items[i];
        list.weights[i] = (Weight){.name = parameter->name, .shape = parameter->value.shape, .start = parameter->value};
    }
    if (source) TRY(weight_list_read(&list, source));
    *values = ARENA_NEW(arena, TensorRef, list.count);
    for (int i = 0; i < list.count; i++) (*values)[i] = list.weights[i].start;
    return NULL;
}
