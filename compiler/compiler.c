#include "compiler/compiler.h"

#include "compiler/evaluate.h"
#include "compiler/graph/graph.h"
#include "compiler/onnx/import.h"
#include "compiler/passes/passes.h"

typedef struct Pass {
    const char *name;
    void (*run)(Builder *b, void *context);
} Pass;

static const Pass model_passes[] = {
    {"import", import_model},
    {"recognise-gelu", recognise_gelu}, // these four change rounding, so they look at the model alone
    {"recognise-attention", recognise_attention},
    {"recognise-logarithms", recognise_logarithms},
    {"recognise-affine-norms", recognise_affine_norms},
    {"add-results", add_results},
    {"differentiate", differentiate},
    {"add-anchors", add_anchors}, // after the gradients, whose sums an anchor must not reorder
    {"inline-calls", inline_calls},
    {"find-statistics", find_statistics},
    {"place-noise", place_noise},
    {"join-reshapes", join_reshapes}, // after the gradients, which an anchor may want of the shape in between
    {"remove-dead-nodes", remove_dead_nodes},
    {"keep-lookups-sparse", keep_lookups_sparse},
    {"fold-constants", fold_constants},
    {"remove-dead-nodes", remove_dead_nodes},
    {"lower-precision", lower_precision},
    {"describe-streams", describe_streams},
    {"settle-layouts", settle_layouts},
    {"load-streams", load_streams},
};

static const Pass forward_passes[] = {
    {"import", import_model},
    {"add-results", add_results},
    {"inline-calls", inline_calls},
    {"remove-dead-nodes", remove_dead_nodes},
};

static const Pass place_passes[] = {
    {"place-nodes", place_nodes},
    {"list-results", list_results},
    {"list-parameter-uses", list_parameter_uses},
    {"cut-weights", cut_weights},
};

static const Pass stage_passes[] = {
    {"extract-stage", extract_stage},
    {"score-in-blocks", score_in_blocks},
    {"rematerialise-segments", rematerialise_segments},
    {"rematerialise-elementwise", rematerialise_elementwise},
    {"defer-weight-gradients", defer_weight_gradients},
    {"cut-stage", cut_stage},
    {"fuse-elementwise", fuse_elementwise}, // these two come after those above, since they never cross a phase
    {"fuse-accumulation", fuse_accumulation},
    {"schedule", schedule_nodes},
    {"fetch-weights", fetch_weights},
    {"write-in-place", write_in_place},
    {"plan-memory", plan_memory}, // lifetimes no longer change
    {"lower", lower_nodes},
};

static Error *run_passes(const Pass *passes, int count, Graph *graph, void *context, bool verify) {
    for (int i = 0; i < count; i++) {
        TRY(builder_run(graph, passes[i].run, context));
        if (verify) TRY(error_wrap(graph_verify(graph), "after pass %s", passes[i].name));
    }
    return NULL;
}

static Error *compile_with(const Pass *passes, int count, const Model *model, const GraphRequest *request,
                           Compiled *compiled) {
    *compiled = (Compiled){.model = model, .request = *request};
    compiled->graph = graph_new(&compiled->graph_arena, "main", NULL);
    compiled->graph->evaluator = evaluate_on_cpu;
    compiled->streams = ARENA_NEW(&compiled->arena, StreamUse, request->stream_count);
    compiled->terms = ARENA_NEW(&compiled->arena, TermUse, request->loss_count);
    ModelWork work = {.compiled = compiled};
    return error_wrap(run_passes(passes, count, compiled->graph, &work, request->verify), "%s", model->file->path);
}

Error *compile_model(const Model *model, const GraphRequest *request, Compiled *compiled) {
    return compile_with(model_passes, COUNT_OF(model_passes), model, request, compiled);
}

Error *compile_forward(const Model *model, const GraphRequest *request, Compiled *compiled) {
    return compile_with(forward_passes, COUNT_OF(forward_passes), model, request, compiled);
}

void compiled_free_graph(Compiled *compiled) {
    compiled->graph = NULL;
    compiled->suspicions = (Table){0};
    arena_free(&compiled->graph_arena);
}

void compiled_free(Compiled *compiled) {
    compiled_free_graph(compiled);
    arena_free(&compiled->arena);
}

Error *compile_place(Compiled *compiled, const Placement *placement) {
    compiled->stages = placement->stages;
    compiled->shards = max_int(placement->shards, 1);
    PlaceWork work = {.compiled = compiled, .placement = placement};
    TRY(run_passes(place_passes, COUNT_OF(place_passes), compiled->graph, &work, compiled->request.verify));
    compiled->graph_bytes = compiled->graph_arena.bytes;
    compiled->scratch_bytes = compiled->graph->most_scratch_bytes;
    return NULL;
}

Error *compile_stage(const Compiled *compiled, const StageOptions *options, Stage *stage) {
    *stage = (Stage){.executable.slot_count = variable_slot(compiled->model->parameters.count)};
    stage->graph = graph_new(&stage->graph_arena, "stage", NULL);
    stage->graph->evaluator = compiled->graph->evaluator;
    StageWork work = {.compiled = compiled, .options = *options, .stage = stage};
    TRY(run_passes(stage_passes, COUNT_OF(stage_passes), stage->graph, &work, options->verify));
    stage->compiling_bytes = stage->graph_arena.bytes + stage->graph->most_scratch_bytes;
    return NULL;
}

const Result *compiled_result(const Compiled *compiled, ResultKind kind, int index) {
    for (int i = 0; i < compiled->results.count; i++)
        if (compiled->results.items[i].kind == kind && compiled->results.items[i].index == index)
            return &compiled->results.items[i];
    return NULL;
}

void stage_print(const Stage *stage, Text *text) { graph_print(stage->graph, text); }
void compiled_print_dot(const Compiled *compiled, Text *text) { graph_print_dot(compiled->graph, text); }
