#include "compiler/onnx/examination.h"

#include "compiler/onnx/advice.h"

const char *tally_text(const Examination *e, Tally things) {
    return things.count == 1 ? arena_format(e->arena, "\"%s\"", things.first)
                             : arena_format(e->arena, "\"%s\" and %d more", things.first, things.count - 1);
}

Finding *add_finding(Examination *e, WarningKind kind, const char *damage, const char *way_out) {
    if (!way_out)
        way_out = advise_export_for_training(e->clues->exporter, e->folded.count || e->frozen_batchnorms.count);
    LIST_PUSH(e->arena, e->findings,
              (Finding){.kind = kind, .message = arena_format(e->arena, "%s; %s", damage, way_out)});
    return &e->findings.items[e->findings.count - 1];
}

const Initializer *examined_initializer(const Examination *e, const char *name) {
    return table_get(&e->clues->initializers, name);
}

bool is_trained_weight(const Examination *e, const char *name) {
    int index = model_parameter(e->model, name);
    return index >= 0 && e->model->parameters.items[index].role == ROLE_WEIGHT && (!e->trained || e->trained[index]);
}

bool holds_one_value(const Initializer *initializer) {
    bool is_uniform = false;
    error_free(initializer_is_uniform(initializer, &is_uniform));
    return is_uniform;
}

int64_t read_head(const Initializer *initializer, float *values) {
    int64_t count = min64(shape_count(initializer->value.shape), HEAD_VALUES);
    Error *error = tensor_ref_read(&initializer->value, 0, count, DTYPE_F32, values);
    if (error) count = 0;
    error_free(error);
    return count;
}
