#include "orchestrator/plan/kept_outputs.h"

#include <string.h>

Error *kept_outputs_check(const Blueprint *blueprint) {
    const Job *job = blueprint->job;
    for (int i = 0; i < job->model.outputs.count; i++)
        TRY(job_blame(job, "model.outputs",
                      model_find_output(&blueprint->model, job->model.outputs.items[i], &(int){0})));
    return NULL;
}

static bool graph_takes(const Model *model, const char *name) {
    const Onnx__GraphProto *graph = model->file->model->graph;
    for (size_t i = 0; i < graph->n_input; i++)
        if (!strcmp(graph->input[i]->name, name)) return true;
    return false;
}

// Such a stream's length helps decide which samples are held out, so it stays, though none of its values is read.
static bool shapes_hold_out(const Job *job, const char *name) {
    bool has_train_files = false;
    for (int i = 0; i < job->data.streams.count; i++) {
        const StreamSpec *stream = &job->data.streams.items[i];
        if (stream_has_samples(stream, SPLIT_EVAL)) return false;
        if (!strcmp(stream->name, name)) has_train_files = stream_has_samples(stream, SPLIT_TRAIN);
    }
    return has_train_files;
}

Error *kept_outputs_narrow(Blueprint *blueprint, Job *job) {
    if (blueprint->purpose != PURPOSE_PREDICT || !job->model.outputs.count) return NULL;
    Model *model = &blueprint->model;
    TRY(model_keep_outputs(model, job->model.outputs));
    Table dropped = {0};
    int kept = 0;
    for (int i = 0; i < model->inputs.count; i++) {
        ModelInput input = model->inputs.items[i];
        if (graph_takes(model, input.name) || shapes_hold_out(job, input.name))
            model->inputs.items[kept++] = input;
        else
            table_put(&blueprint->arena, &dropped, input.name, model);
    }
    model->inputs.count = kept;

    const StreamSpec *streams = job->data.streams.items; // these stay as they are, for the job that was read
    int stream_count = job->data.streams.count;
    memset(&job->data.streams, 0, sizeof job->data.streams);
    for (int i = 0; i < stream_count; i++)
        if (!table_get(&dropped, streams[i].name)) LIST_PUSH(&blueprint->arena, job->data.streams, streams[i]);
    blueprint->terms = loss_terms_of(&blueprint->arena, job);
    return NULL;
}
