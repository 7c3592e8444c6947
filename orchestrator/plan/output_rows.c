#include "orchestrator/plan/output_rows.h"

const char *output_refusal(const Blueprint *blueprint, int output) {
    const char *name = blueprint->model.outputs.items[output];
    for (int i = 0; i < blueprint->variants.count; i++) {
        const char *reason = table_get(&blueprint->variants.items[i]->compiled.refused_outputs, name);
        if (reason) return reason;
    }
    return NULL;
}

static bool fits_every_variant(const Blueprint *blueprint, int output, OutputRows rows) {
    for (int i = 0; i < blueprint->variants.count; i++) {
        const Variant *variant = blueprint->variants.items[i];
        int64_t count = variant->samples * (rows.stream < 0 ? 1 : variant->rows[rows.stream]);
        if (shape_count(compiled_result(&variant->compiled, RESULT_OUTPUT, output)->shape) !=
            count * shape_count(rows.row))
            return false;
    }
    return true;
}

// Where the model fixes the number of rows, an axis of that size is taken to be theirs.
bool output_find_rows(const Blueprint *blueprint, int output, OutputRows *rows) {
    if (output_refusal(blueprint, output)) return false;
    int64_t micro = blueprint->job->batch.micro;
    Shape sample = compiled_result(blueprint_main(blueprint), RESULT_OUTPUT, output)->shape;
    if (!sample.rank || sample.dims[0] % micro) return false;
    sample.dims[0] /= micro;
    if (sample.dims[0] == 1) sample = shape_remove(sample, 0);
    const Buckets *buckets = &blueprint->buckets[SPLIT_EVAL];
    for (const LengthAxis *axis = buckets->axes; axis < buckets->axes + buckets->axis_count; axis++) {
        if (!sample.rank || sample.dims[0] != blueprint->variants.items[0]->rows[axis->stream]) continue;
        *rows = (OutputRows){.row = shape_remove(sample, 0), .stream = axis->stream};
        if (fits_every_variant(blueprint, output, *rows)) return true;
    }
    *rows = (OutputRows){.row = sample, .stream = -1};
    return fits_every_variant(blueprint, output, *rows);
}
