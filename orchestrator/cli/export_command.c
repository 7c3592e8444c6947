// `tutti export`: a run's newest or best weights, alone and inside the model. It only reads the run folder.
#include <stdio.h>

#include "base/folder.h"
#include "base/shards.h"
#include "compiler/onnx/message.h"
#include "orchestrator/cli/console.h"
#include "orchestrator/cli/export_scaling.h"
#include "orchestrator/cli/export_weights.h"
#include "orchestrator/cli/stored_job.h"
#include "orchestrator/output/trained_model.h"

static const char MODEL[] = "model.onnx", MODEL_DATA[] = "model.onnx.data", WEIGHTS[] = "weights.safetensors";

typedef struct Export {
    Arena arena;
    const Arguments *arguments;
    const Job *job;
    Blueprint blueprint;
    Warnings warnings;
    InputFile weights;
    Strings protected_files;
    Text account; // of the scaling
} Export;

static const char *in_output(Export *export, const char *name) {
    return path_join(&export->arena, export->arguments->output, name);
}

static Error *protect_external_data(void *message, void *context) {
    const Onnx__TensorProto *tensor = message;
    Export *export = context;
    const char *location = entry_find(tensor->external_data, tensor->n_external_data, "location");
    if (!location) return NULL;
    const char *folder = path_folder(&export->arena, export->job->model.file);
    LIST_PUSH(&export->arena, export->protected_files, path_join(&export->arena, folder, location));
    return NULL;
}

// The run's own files count too, since they may be links into the output folder.
static Error *list_protected_files(Export *export) {
    static const char *const of_run[] = {MODEL, MODEL_DATA, WEIGHTS, "best.safetensors", "ema.safetensors"};
    const Job *job = export->job;
    Shards shards = {0};
    if (job->model.weights) TRY(only_failure(shards_open(&export->arena, job->model.weights, &shards)));
    export->protected_files = shards.paths;
    LIST_PUSH(&export->arena, export->protected_files, job->model.file);
    for (int i = 0; i < COUNT_OF(of_run); i++)
        LIST_PUSH(&export->arena, export->protected_files, path_join(&export->arena, job->output.dir, of_run[i]));
    return message_visit(&export->blueprint.model.file->model->base, &onnx__tensor_proto__descriptor,
                         protect_external_data, export);
}

static Error *check_not_protected(const Export *export, const char *path) {
    for (int i = 0; i < export->protected_files.count; i++) {
        bool same;
        TRY(paths_are_same(export->protected_files.items[i], path, &same));
        if (same)
            return error_input("the export would write over %s, which the run needs; choose another folder", path);
    }
    return NULL;
}

static Error *prepare_output(Export *export) {
    static const char *const written[] = {MODEL, MODEL_DATA, WEIGHTS};
    const char *folder = export->arguments->output;
    bool is_the_run, is_a_run;
    TRY(folder_create(folder));
    TRY(paths_are_same(folder, export->job->output.dir, &is_the_run));
    TRY(path_look_up(in_output(export, "metrics.jsonl"), &is_a_run));
    if (is_the_run || is_a_run)
        return error_input("%s holds a run, whose files the export would write over; choose another folder, such as %s",
                           folder, in_output(export, "export"));
    TRY(list_protected_files(export));
    for (int i = 0; i < COUNT_OF(written); i++) TRY(check_not_protected(export, in_output(export, written[i])));
    return NULL;
}

static Error *export_run(Export *export) {
    const Arguments *arguments = export->arguments;
    Blueprint *blueprint = &export->blueprint;
    JobSource source = {0};
    TRY(stored_job_find(arguments, PURPOSE_EXPORT, &export->arena, &source));
    TRY(job_read(source.path, source.overrides.items, source.overrides.count, PURPOSE_EXPORT, &export->job));
    TRY(blueprint_open_model(blueprint, export->job, &export->warnings));
    TRY(export_weights_open(blueprint, arguments->best ? CHOOSE_BEST : CHOOSE_NEWEST, &export->weights));
    Onnx__ModelProto *graph = trained_model_graph(&blueprint->arena, &blueprint->model, export->job->model.outputs);
    if (arguments->with_scaling) TRY(export_scaling(blueprint, graph, &export->account));
    TRY(error_wrap(prepare_output(export), "--output"));
    TRY(export_weights_write(blueprint, in_output(export, WEIGHTS)));
    return trained_model_write(&blueprint->model, graph, in_output(export, WEIGHTS), in_output(export, MODEL),
                               &export->warnings);
}

static void announce(Export *export) {
    for (int i = 0; i < export->warnings.list.count; i++) {
        const Warning *warning = &export->warnings.list.items[i];
        if (!job_ignores(export->job, warning->kind)) console_warn(&(Console){.speaks = true}, warning->line);
    }
    printf("weights: %s\n%swrote %s and %s\n", export->blueprint.weights_file, text_chars(&export->account),
           in_output(export, MODEL), in_output(export, WEIGHTS));
}

Error *export_command(const Arguments *arguments) {
    if (!arguments->output || !arguments->output[0]) return error_input("tutti export needs --output DIR");
    Export export = {.arguments = arguments, .weights.descriptor = -1};
    Error *error = export_run(&export);
    if (!error) announce(&export);
    input_close(&export.weights);
    blueprint_close(&export.blueprint);
    job_free(export.job);
    warnings_free(&export.warnings);
    text_free(&export.account);
    arena_free(&export.arena);
    return error;
}
