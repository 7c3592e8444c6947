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

// False where the stream's values stay as they are.
static bool find_scaling(Arena *arena, const StreamSpec *stream, const char *tensor, Scaling *scaling) {
    Conversion conversion = conversion_new(arena, stream, &(SampleFormat){0});
    *scaling = (Scaling){
        .tensor = tensor, .scale = conversion.scale, .shift = conversion.shift, .count = (int)conversion.channels};
    return conversion.is_scaled;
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
    Scaling scaling;
    if (!find_scaling(&blueprint->arena, stream, stream->name, &scaling)) return NULL;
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
    bool is_scaled = find_scaling(&blueprint->arena, target, output, &scaling);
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
