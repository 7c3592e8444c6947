#include "orchestrator/cli/export_scaling.h"

#include <string.h>

#include "compiler/onnx/onnx_scaling.h"
#include "orchestrator/data/axes.h"
#include "orchestrator/data/convert.h"

static bool is_among(Onnx__ValueInfoProto *const *values, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(values[i]->name, name)) return true;
    return false;
}

// Leaves the count 0 where the stream's values stay as they are.
static Error *find_scaling(Blueprint *blueprint, const StreamSpec *stream, const char *tensor, Scaling *scaling) {
    Arena *arena = &blueprint->arena;
    *scaling = (Scaling){.tensor = tensor};
    if (stream->normalize) {
        Normalization kept;
        TRY(measured_read_normalization(blueprint, stream, &kept));
        scaling->scale = normalization_spread(&kept, kept.scale, arena, &scaling->shape);
        scaling->shift = normalization_spread(&kept, kept.shift, arena, &scaling->shape);
        scaling->count = (int)shape_count(scaling->shape);
        return NULL;
    }
    Conversion conversion = conversion_new(arena, stream, &(SampleFormat){0});
    scaling->scale = conversion.scale;
    scaling->shift = conversion.shift;
    scaling->count = conversion.is_scaled ? (int)conversion.channels : 0;
    return NULL;
}

static Error *blame_stream(Blueprint *blueprint, const StreamSpec *stream, Error *error) {
    const char *key = arena_format(&blueprint->arena, "data.streams.%s", stream->name);
    return job_blame(blueprint->job, key, error_wrap(error, "--with-scaling"));
}

// The order of axes is the model's interface, and the file's is only how the samples happened to be stored.
static void note_transpose(const StreamSpec *stream, const char *tensor, Text *account) {
    if (axes_move(axes_of_stream(stream)))
        text_add(account, "\"%s\" keeps the model's order of axes: the transpose %s of stream \"%s\" is not built in\n",
                 tensor, axes_text(axes_of_stream(stream), stream->transpose.count).chars, stream->name);
}

static Error *scale_input(Blueprint *blueprint, Onnx__ModelProto *graph, const StreamSpec *stream, Text *account) {
    if (!is_among(graph->graph->input, graph->graph->n_input, stream->name)) return NULL;
    note_transpose(stream, stream->name, account);
    if (stream->categories)
        text_add(account, "\"%s\" takes text as its numbers in the run's categories.json\n", stream->name);
    if (stream->missing)
        text_add(account, "\"%s\" takes no NaN: the stream's `missing` is not built in\n", stream->name);
    Scaling scaling;
    TRY(find_scaling(blueprint, stream, stream->name, &scaling));
    if (!scaling.count) return NULL;
    text_add(account, "the input \"%s\" takes the files' units\n", stream->name);
    return blame_stream(blueprint, stream, onnx_scale_input(&blueprint->arena, graph, &scaling));
}

// Scores of classes are not in their target's units.
static bool estimates_its_target(const LossTerm *term) {
    LossKind kind = term->spec->kind;
    return term->target >= 0 && kind != LOSS_CROSS_ENTROPY && kind != LOSS_BINARY_CROSS_ENTROPY;
}

static Error *unscale_output(Blueprint *blueprint, Onnx__ModelProto *graph, const StreamSpec *target,
                             const char *output, Text *account) {
    Scaling scaling;
    TRY(find_scaling(blueprint, target, output, &scaling));
    bool is_scaled = scaling.count > 0;
    if (!is_among(graph->graph->output, graph->graph->n_output, output)) {
        if (is_scaled)
            text_add(account,
                     "the scaling of \"%s\" is not undone, since the tensor scored against it, \"%s\", is no output\n",
                     target->name, output);
        return NULL;
    }
    note_transpose(target, output, account);
    if (!is_scaled) return NULL;
    text_add(account, "the output \"%s\" gives the units of the files of \"%s\"\n", output, target->name);
    return blame_stream(blueprint, target, onnx_unscale_output(&blueprint->arena, graph, &scaling));
}

Error *export_scaling(Blueprint *blueprint, Onnx__ModelProto *graph, Text *account) {
    const Job *job = blueprint->job;
    for (int i = 0; i < job->data.streams.count; i++)
        TRY(scale_input(blueprint, graph, &job->data.streams.items[i], account));
    Table settled = {0}; // an output takes its units from the first term that scores it
    for (int i = 0; i < blueprint->terms.count; i++) {
        const LossTerm *term = &blueprint->terms.items[i];
        const char *output = scored_name(&blueprint->model, term->spec);
        if (!estimates_its_target(term) || table_get(&settled, output)) continue;
        table_put(&blueprint->arena, &settled, output, blueprint);
        TRY(unscale_output(blueprint, graph, &job->data.streams.items[term->target], output, account));
    }
    if (!account->length) text_add(account, "there is no scale or shift to build in\n");
    return NULL;
}
