// Finds the axis along which each random tensor lists the samples, so that a sample draws the same numbers in any
// micro-batch. A random tensor takes only its shape from the data, so the axis is the one that grows when the model is
// imported again for more samples. Where none grows, as for the noise on a weight, a whole step shares one draw.
#include "base/folder.h"
#include "compiler/onnx/import.h"
#include "compiler/ops/random.h"
#include "compiler/passes/passes.h"

typedef struct Probe {
    Compiled compiled; // for twice the samples
    Arena *arena;
    Table shapes; // of its noises, by their nodes' names
} Probe;

static void list_noises(Builder *b, void *context) {
    Probe *probe = context;
    import_model(b, &(ModelWork){.compiled = &probe->compiled});
    inline_calls(b, NULL);
    FOR_NODES (node, b->graph)
        if (node->op == &op_noise)
            table_put(probe->arena, &probe->shapes, arena_format(probe->arena, "%s", node->origin.name),
                      arena_copy(probe->arena, &node->outputs[0]->shape, sizeof(Shape)));
}

// Lacks the nodes that cannot be imported at another size.
static Table shapes_with_more_samples(Builder *b, const Compiled *compiled) {
    if (compiled->model->fixed_batch || compiled->request.mode == MODE_RUN) return (Table){0};
    Probe probe = {.compiled = {.model = compiled->model, .request = compiled->request}, .arena = b->scratch};
    GraphRequest *request = &probe.compiled.request;
    StreamInput *streams = SCRATCH_NEW(b, StreamInput, request->stream_count);
    for (int i = 0; i < request->stream_count; i++) {
        streams[i] = request->streams[i];
        if (streams[i].shape.rank) streams[i].shape.dims[0] *= 2;
    }
    request->streams = streams;
    request->samples *= 2;
    probe.compiled.graph = graph_new(&probe.compiled.graph_arena, "probe", NULL);
    probe.compiled.graph->evaluator = b->graph->evaluator;
    Error *error = builder_run(probe.compiled.graph, list_noises, &probe);
    compiled_free(&probe.compiled);
    builder_check(b, only_failure(error));
    return probe.shapes;
}

// Without a second size to compare with, the first axis that the samples divide is taken for theirs.
static int64_t sample_axis(Shape shape, const Shape *larger, int64_t samples) {
    bool can_compare = larger && larger->rank == shape.rank;
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        bool is_theirs = can_compare ? larger->dims[axis] != shape.dims[axis] : shape.dims[axis] % samples == 0;
        if (is_theirs) return axis;
    }
    return NO_SAMPLE_AXIS;
}

void place_noise(Builder *b, void *model_work) {
    const Compiled *compiled = ((ModelWork *)model_work)->compiled;
    Nodes noises = {0};
    FOR_NODES (node, b->graph)
        if (node->op == &op_noise) LIST_PUSH(b->scratch, noises, node);
    if (!noises.count) return;
    Table larger = shapes_with_more_samples(b, compiled);
    int64_t samples = max64(compiled->request.samples, 1);
    for (int i = 0; i < noises.count; i++) {
        Node *noise = noises.items[i];
        int64_t axis = sample_axis(noise->outputs[0]->shape, table_get(&larger, noise->origin.name), samples);
        builder_stand_before(b, noise);
        tensor_replace(noise->outputs[0], emit_placed_noise(b, noise, axis, samples));
        graph_remove_node(b->graph, noise);
    }
}
